"""Shows the snapshots as Windows' Previous Versions. vfs_shadow_copy2(8) describes the parameters.

That module wants each snapshot as a plain tree, which the store is not. So the server mounts a view of them in the run
directory, by FUSE.
"""

import asyncio
import concurrent.futures
import contextlib
import errno
import importlib.util
import os
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from fusionpy.blocking import for_loop, start_thread
from fusionpy.errors import StartupError
from fusionpy.logs import throttled_logger
from fusionpy.smb import programs
from fusionpy.smb.directories import Directories
from fusionpy.smb.versions_reading import Snapshots, key_of
from fusionpy.vfs.layout import ServedExport

logger = throttled_logger(__name__)

MODULE = "shadow_copy2"
_STOP_SECONDS = 5
# pyfuse3 keeps its session in the module.
_only_view = threading.Lock()


def parameters_for(export: ServedExport, directories: Directories) -> dict[str, str]:
    return {
        "shadow:snapdir": str(_mount_point(directories) / key_of(export.path).decode()),
        "shadow:mountpoint": str(directories.link_to(export.source)),
    }


@contextlib.asynccontextmanager
async def showing(snapshots: Snapshots, directories: Directories) -> AsyncIterator[None]:
    """If it cannot be mounted, SMB goes on without."""
    stopper = concurrent.futures.Future[Callable[[], None]]()
    serving = for_loop(start_thread("versions", lambda: _serve(snapshots, _mount_point(directories), stopper)))
    either: list[asyncio.Future[Any]] = [serving, for_loop(stopper)]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not serving.done():
            # By another process: a server that was killed while it waited for its own answer could never end.
            await asyncio.to_thread(programs.run, ["stat", "--file-system", str(_mount_point(directories))])
        yield
    finally:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not serving.done():
            # It may have ended by itself just now.
            with contextlib.suppress(RuntimeError):
                stopper.result()()
            await asyncio.wait([serving], timeout=_STOP_SECONDS)
        if not serving.done():
            await asyncio.to_thread(_detach, _mount_point(directories))


def _mount_point(directories: Directories) -> Path:
    return directories.run / "versions"


def _serve(snapshots: Snapshots, mount_point: Path, stopper: concurrent.futures.Future[Callable[[], None]]) -> None:
    if importlib.util.find_spec("pyfuse3") is None:
        logger.warning("no Previous Versions by SMB: run deploy/install --smb, or apt install python3-pyfuse3")
        return
    from fusionpy.smb import versions_fuse  # Only an installation with SMB has its library.

    if not _only_view.acquire(blocking=False):
        logger.warning("no Previous Versions by SMB until a restart: a read of one still waits for its volume")
        return
    try:
        _make(mount_point)
        versions_fuse.serve(snapshots, mount_point, stopper)
    except (OSError, RuntimeError) as error:
        logger.warning("no Previous Versions by SMB: %s; the server needs /dev/fuse, and the right to mount", error)
    finally:
        _only_view.release()


def _make(mount_point: Path) -> None:
    """A server that was killed has left its mount there."""
    try:
        os.statvfs(mount_point)
    except OSError as error:
        if error.errno == errno.ENOTCONN:
            _detach(mount_point)
    mount_point.mkdir(0o755, exist_ok=True)


def _detach(mount_point: Path) -> None:
    """One that does not answer."""
    try:
        programs.run(["umount", "--lazy", "--no-canonicalize", str(mount_point)])
    except StartupError as error:
        logger.warning("%s", error)
