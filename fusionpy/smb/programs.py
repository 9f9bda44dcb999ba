"""Finds Samba's programs, and runs its commands. All of it blocks."""

import os
import shutil
import subprocess

from fusionpy.errors import StartupError
from fusionpy.smb.directories import Directories

_REMEDIES = {"winbindd": "run deploy/install --smb-domain"}


def find(name: str) -> str:
    """Raises StartupError."""
    if path := shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"):
        return path
    raise StartupError(f"smb: {name} is not installed; {_REMEDIES.get(name, 'run deploy/install --smb')}")


def command(name: str, directories: Directories, *arguments: str) -> list[str]:
    return [find(name), f"--configfile={directories.config_file}", *arguments]


def environment() -> dict[str, str]:
    """Without the variables by which Samba would tell systemd that the server is ready, or stopping."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("NOTIFY_SOCKET", "WATCHDOG_"))}


def run(arguments: list[str], text: str = "", **variables: str) -> str:
    """Its output, for this input. Raises StartupError."""
    result = subprocess.run(arguments, input=os.fsencode(text), capture_output=True, env=environment() | variables)
    if result.returncode:
        said = os.fsdecode(result.stdout + result.stderr).strip().splitlines() or [f"status {result.returncode}"]
        raise StartupError(f"{os.path.basename(arguments[0])} failed: {' / '.join(said[-3:])}")
    return os.fsdecode(result.stdout)
