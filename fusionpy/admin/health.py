"""The health check. A volume has one thread at most, however long it hangs and however often it is asked."""

import asyncio
import errno
import os
import time
from collections import defaultdict
from typing import Any, NamedTuple

from fusionpy._native.nfs4.failed_volumes import is_on_failed_volume
from fusionpy._native.vfs.references import FileRef
from fusionpy.admin.smb import check_smb
from fusionpy.admin.view import View, as_text
from fusionpy.blocking import for_loop, start_thread
from fusionpy.problems import Problem

DEFAULT_SECONDS = 10
SHUT_DOWN = "its XFS has shut down, and clients wait for it"
REMOUNT = "see dmesg for the cause; then stop the server, unmount and mount the volume, and start the server"
_BLOCK = bytes(4096)
# A full volume still serves reads and removals, and the state directory has a reserve.
_WORK_WHEN_FULL = ("export", "state")


class _Directory(NamedTuple):
    kind: str
    path: str
    is_written: bool


class _Finding(NamedTuple):
    state: str
    problem: str | None = None
    size_bytes: int | None = None
    free_bytes: int | None = None
    remedy: str | None = None


class _Probe(NamedTuple):
    began_at: float
    findings: asyncio.Future[tuple[list[_Finding], float]]


class Health:
    def __init__(self, view: View) -> None:
        self._view = view
        # Those that are running, by the directories of their volume.
        self._probes: dict[tuple[_Directory, ...], _Probe] = {}

    async def check(self, seconds: float = DEFAULT_SECONDS) -> dict[str, Any]:
        volumes: defaultdict[int | str, dict[_Directory, FileRef | None]] = defaultdict(dict)
        for export, root in self._view.roots().items():
            volumes[root.key[0]][_Directory("export", export.path, export.is_written)] = root
        for kind, path in (("state", self._view.config().state_dir), ("audit", self._view.audit_directory())):
            if path:
                volumes[kind][_Directory(kind, path, True)] = None
        probes = [self._check_volume(roots, seconds) for roots in volumes.values()]
        by_volume = await asyncio.gather(*probes, check_smb(self._view, seconds))
        checks = [check for checks in by_volume for check in checks]
        return {"healthy": all(check["healthy"] for check in checks), "checks": checks}

    async def _check_volume(self, roots: dict[_Directory, FileRef | None], seconds: float) -> list[dict[str, Any]]:
        directories = tuple(roots)
        if directories not in self._probes:
            future = for_loop(start_thread("health", lambda: _examine_volume(roots)))
            future.add_done_callback(lambda future: self._probes.pop(directories))
            self._probes[directories] = _Probe(time.monotonic(), future)
        began_at, future = self._probes[directories]
        await asyncio.wait([future], timeout=max(0, began_at + seconds - time.monotonic()))
        if future.done():
            findings, taken = future.result()
        else:
            taken = time.monotonic() - began_at
            findings = [_Finding("hung", f"the volume has not answered for {taken:.1f} s")] * len(directories)
        problems = {problem.kind: problem for problem in self._view.problems()}
        return [
            _judge(directory, finding, problems.get(directory.kind)) | {"seconds": round(taken, 6)}
            for directory, finding in zip(directories, findings, strict=True)
        ]


def _judge(directory: _Directory, finding: _Finding, known: Problem | None) -> dict[str, Any]:
    """What the directory's own writer has met counts for more than the probe. Its warning counts for less."""
    is_healthy = finding.state == "ok" or (finding.state == "full" and directory.kind in _WORK_WHEN_FULL)
    if known and (finding.state == "ok" or not known.is_warning):
        is_healthy, finding = known.is_warning, finding._replace(state=known.state, problem=known.problem)
    check = {"kind": directory.kind, "path": as_text(directory.path), "healthy": is_healthy}
    return check | finding._asdict() | {"remedy": known.remedy if known else finding.remedy}


def _examine_volume(roots: dict[_Directory, FileRef | None]) -> tuple[list[_Finding], float]:
    """Waits."""
    began_at = time.monotonic()
    return [_examine(directory, root) for directory, root in roots.items()], time.monotonic() - began_at


def _examine(directory: _Directory, root: FileRef | None) -> _Finding:
    if root is not None and is_on_failed_volume(root):
        return _Finding("failed", SHUT_DOWN, remedy=REMOUNT)
    step = "read it"
    space: tuple[int, int] | tuple[()] = ()
    try:
        if root is not None and not os.path.samestat(os.stat(directory.path), os.fstat(root.descriptor)):
            return _Finding(
                "failed", "the path no longer leads to the directory that is served; is its volume mounted?"
            )
        with os.scandir(directory.path) as entries:
            next(entries, None)
        volume = os.statvfs(directory.path)
        space = volume.f_blocks * volume.f_frsize, volume.f_bavail * volume.f_frsize
        if directory.is_written:
            step = "write to it"
            _write_through(directory.path)
    except OSError as error:
        state = "full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "failed"
        return _Finding(state, f"cannot {step}: {error.strerror}", *space)
    return _Finding("ok", None, *space)


def _write_through(directory: str) -> None:
    """Reads may come from memory, but a sync must reach the disk. The file never has a name, so no client sees it."""
    try:
        descriptor = os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError as error:
        # A state directory may be on a file system that has no such files.
        if error.errno == errno.EOPNOTSUPP:
            return
        raise
    try:
        os.write(descriptor, _BLOCK)
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)
