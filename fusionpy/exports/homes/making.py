"""Makes home directories. Each is built under a name that clients cannot see, and appears complete. It waits."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from fusionpy._native.vfs.names import HIDDEN_PREFIX
from fusionpy._native.vfs.renaming import rename_to_new_name
from fusionpy.config import Export
from fusionpy.errors import StartupError
from fusionpy.exports.homes import skeleton
from fusionpy.exports.homes.names import is_taken, open_subdirectory
from fusionpy.identity.accounts import Account
from fusionpy.quota.quotas import NO_LIMIT, Kind, Limits, QuotaError, Quotas
from fusionpy.vfs import projects, walking
from fusionpy.vfs.posix_acls import remove_acls

PRIVATE = 0o700
# A draft stays root's, and holds the home under this name. So the user has no way in until the home is complete.
_IN_DRAFT = "home"


class Maker:
    """`root` is an export's root, open for reading. Methods raise OSError or QuotaError."""

    def __init__(self, identity: str) -> None:
        """Servers and commands may share a directory, so each has drafts of its own."""
        self._draft_prefix = f"{os.fsdecode(HIDDEN_PREFIX)}{identity}-home-"

    def remove_drafts(self, root: int) -> None:
        """Those that a crash has left."""
        for name in os.listdir(root):
            if name.startswith(self._draft_prefix):
                _remove_draft(root, name)

    def make(self, export: Export, root: int, account: Account) -> int | None:
        """Return the new directory's inode number, or None if the name is taken.

        The directory is stable, and its name will be once the root is synced.
        """
        if is_taken(root, account.name):
            return None
        check_home_quota(export, root)
        with self._draft(root) as draft, walking.closing(open_subdirectory(draft, _IN_DRAFT)) as home:
            _furnish(export, home, account)
            try:
                rename_to_new_name(root, os.fsencode(f"/proc/self/fd/{draft}/{_IN_DRAFT}"), os.fsencode(account.name))
            except FileExistsError:
                return None
            return os.fstat(home).st_ino

    @contextlib.contextmanager
    def _draft(self, root: int) -> Iterator[int]:
        name = self._draft_prefix + secrets.token_hex(8)
        os.mkdir(name, PRIVATE, dir_fd=root)
        try:
            with walking.closing(open_subdirectory(root, name)) as draft:
                # A user of the server's host who may write to the root could have put another directory in its place.
                if os.fstat(draft).st_uid != os.geteuid() or os.listdir(draft):
                    raise PermissionError(errno.EPERM, "another program has replaced the new directory")
                remove_acls(draft)
                os.mkdir(_IN_DRAFT, PRIVATE, dir_fd=draft)
                yield draft
        finally:
            _remove_draft(root, name)


def _remove_draft(root: int, name: str) -> None:
    """Not somebody's directory that has been given a draft's name."""
    with contextlib.suppress(OSError), walking.closing(open_subdirectory(root, name)) as draft:
        if os.fstat(draft).st_uid == os.geteuid() and os.listdir(draft) == [_IN_DRAFT]:
            shutil.rmtree(_IN_DRAFT, dir_fd=draft)
        os.rmdir(name, dir_fd=root)


def _furnish(export: Export, home: int, account: Account) -> None:
    if export.home_quota is not None:
        # The project comes first, since XFS cannot bring a symbolic link into one later.
        Quotas(home, export.path).limit_directory(Limits())
    if (source := skeleton.open_skeleton(export)) is not None:
        with walking.closing(source):
            skeleton.copy_contents(source, home, account)
    if export.home_quota is not None:
        # The limit comes last, so that a large skeleton locks nobody out.
        Quotas(home, export.path).limit_directory(Limits(int(export.home_quota)), is_default=True)
    skeleton.hand_over(home, account, PRIVATE)
    os.fsync(home)


@contextlib.contextmanager
def explaining_failures(export: Export) -> Iterator[None]:
    try:
        yield
    except QuotaError as error:
        raise StartupError(f"export.home_quota: {error}") from None
    except OSError as error:
        raise StartupError(f"cannot make home directories in {export.path}: {error.strerror or error}") from None


def check_skeleton(export: Export) -> None:
    """Raises StartupError."""
    try:
        if (source := skeleton.open_skeleton(export)) is None:
            return
    except OSError as error:
        raise StartupError(f"export.home_skeleton: {error.strerror or error}; give a directory, or false") from None
    with walking.closing(source):
        if Path(export.path).resolve().is_relative_to(walking.path_of(source) or export.path):
            raise StartupError(f"export.home_skeleton: it holds {export.path} itself; give another directory")


def check_home_quota(export: Export, root: int) -> None:
    """Changes nothing. Raises OSError or QuotaError."""
    if export.home_quota is None:
        return
    if export.home_quota == NO_LIMIT:
        raise QuotaError("to XFS 0 means no limit; leave the setting out, or give a size")
    Quotas(root, export.path).require(Kind.PROJECT, enforced=True)
    # XFS would refuse to rename the finished directory, which is in a project of its own, into place.
    if projects.project_in(root):
        raise QuotaError(
            f"{export.path} is itself under a directory quota, which would not count the homes; remove that with"
            " 'fusionpy quota clear DIRECTORY --folder'"
        )
