"""Local users' passwords. They need no running server, and one that runs sees each change. All of it blocks."""

import contextlib
import os
from collections.abc import Iterator

from fusionpy.config import Config
from fusionpy.smb import configuration, programs
from fusionpy.smb.directories import RUN_DIRECTORY, Directories


@contextlib.contextmanager
def workplace(config: Config) -> Iterator[Directories]:
    """A configuration for Samba's commands, with the server's lasting files."""
    directories = Directories(config.state_dir, RUN_DIRECTORY / f"smb-command-{os.getpid()}")
    try:
        directories.make()
        parameters = configuration.account_parameters(config.smb, directories)
        directories.write_config(configuration.render({"global": parameters}))
        yield directories
    finally:
        directories.remove()


def is_in_use(config: Config) -> bool:
    """Whether Samba has lasting files yet, which `workplace` would make."""
    return Directories(config.state_dir).lasting.is_dir()


def local_users(directories: Directories) -> dict[str, int]:
    """Their uids, by name."""
    lines = programs.run(programs.command("pdbedit", directories, "--list")).splitlines()
    return {name: int(uid) for name, uid, _ in sorted(line.split(":", 2) for line in lines)}


def set_password(directories: Directories, name: str, password: str) -> None:
    command = programs.command("pdbedit", directories, "--create", "--password-from-stdin", f"--user={name}")
    programs.run(command, f"{password}\n{password}\n")


def remove_user(directories: Directories, name: str) -> None:
    programs.run(programs.command("pdbedit", directories, "--delete", f"--user={name}"))
