"""Moves a stopped server's state directory to another disk, with the clients' right to reclaim their locks.

A plain copy loses that right, since nothing tells it from an old backup. Here the original stays locked while it is
copied, and is retired before the copy gets its name. So at no moment can two directories both pass for the current one.
"""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from fusionpy.errors import StartupError
from fusionpy.state.store import DATABASE_NAME, Store


def move(old: Path, new: Path) -> bool:
    """Return whether locks are kept. They are not if `old` is itself a restored copy."""
    try:
        _check(old, new)
        with (
            contextlib.closing(Store(old)) as original,
            tempfile.TemporaryDirectory(prefix=f".{new.name}-", dir=new.parent) as scratch,
        ):
            copy = Path(scratch, new.name)
            _run("cp", "--archive", old.resolve(), copy)
            Store(copy, is_current=True).close()
            _run("sync", "--file-system", copy)
            original.retire()
            copy.rename(new)
            _run("sync", new.parent)
            return not original.was_restored
    except OSError as error:
        raise StartupError(f"cannot move {old} to {new}: {error.strerror}") from error


def _check(old: Path, new: Path) -> None:
    if not (old / DATABASE_NAME).exists():
        raise StartupError(f"{old} is not a state directory: it has no {DATABASE_NAME}")
    if os.path.lexists(new):
        raise StartupError(f"{new} exists already; name a directory that is yet to be made")
    if not new.parent.is_dir():
        raise StartupError(f"there is no directory {new.parent}; is its volume mounted?")
    if new.resolve().is_relative_to(old.resolve()):
        raise StartupError(f"{new} lies inside {old}; choose a place outside it")


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise StartupError(result.stderr.partition("\n")[0] or f"{command[0]} was interrupted")
