"""Copies the files that a new home starts with. It waits, and has privilege."""

import os
import shutil
import stat

from fusionpy.config import Export
from fusionpy.exports.homes.names import open_subdirectory
from fusionpy.identity.accounts import Account
from fusionpy.vfs import walking

DEFAULT_SKELETON = "/etc/skel"
# No set-id or sticky bit.
_PERMISSIONS = 0o777


def open_skeleton(export: Export) -> int | None:
    """None if the homes start empty. Raises OSError."""
    if not export.homes or export.home_skeleton is False:
        return None
    path = DEFAULT_SKELETON if export.home_skeleton is True else export.home_skeleton
    try:
        return walking.open_directory(path)
    except walking.UntrustedLinkError as link:
        raise PermissionError(f"{link.path} is a symbolic link that uid {link.owner} controls") from None
    except OSError as error:
        if isinstance(error, FileNotFoundError) and export.home_skeleton is True:
            return None
        raise OSError(error.errno, f"{path}: {error.strerror}") from None


def copy_contents(source: int, target: int, account: Account) -> None:
    """Symbolic links are copied and never followed, whatever changes meanwhile. Special files are left out."""
    for name in os.listdir(source):
        with walking.closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=source)) as entry:
            mode = os.fstat(entry).st_mode
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink("", dir_fd=entry), name, dir_fd=target)
                os.chown(name, account.uid, account.gid, dir_fd=target, follow_symlinks=False)
            elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                copy = _copy_directory if stat.S_ISDIR(mode) else _copy_file
                with walking.reopened(entry) as opened:
                    copy(opened, target, name, account)


def _copy_directory(source: int, parent: int, name: str, account: Account) -> None:
    os.mkdir(name, 0o700, dir_fd=parent)
    with walking.closing(open_subdirectory(parent, name)) as target:
        copy_contents(source, target, account)
        hand_over(target, account, os.fstat(source).st_mode)


def _copy_file(source: int, parent: int, name: str, account: Account) -> None:
    target = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    with open(target, "wb") as writer, open(source, "rb", closefd=False) as reader:
        shutil.copyfileobj(reader, writer)
        writer.flush()
        hand_over(target, account, os.fstat(source).st_mode)
        # The sync of the home's name covers directories and links, but no file's data.
        os.fsync(target)


def hand_over(file: int, account: Account, mode: int) -> None:
    os.fchown(file, account.uid, account.gid)
    # This also drops an inherited set-group-id bit.
    os.fchmod(file, mode & _PERMISSIONS)
