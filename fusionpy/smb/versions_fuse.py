"""The file system in which Samba finds the snapshots: EXPORT/LABEL/PATH. It needs pyfuse3.

The kernel checks no permission here and keeps no name from a snapshot, so it asks again for each user.
"""

import collections
import errno
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyfuse3
import trio

from fusionpy.logs import throttled_logger
from fusionpy.smb.versions_reading import LEADING, Names, Reader, Snapshots, Status
from fusionpy.xdr.constants import Status as NfsStatus
from fusionpy.xdr.status import NfsError

logger = throttled_logger(__name__)

_Result = TypeVar("_Result")

_OPTIONS = {"ro", "allow_other", "nosuid", "nodev", "noexec", "fsname=fusionpy-versions"}
_THREADS_PER_EXPORT = 4
# About as many as one reply holds.
_ENTRIES_AT_ONCE = 24
_ERRORS: dict[int, int] = {
    NfsStatus.ACCESS: errno.EACCES,
    NfsStatus.NOTDIR: errno.ENOTDIR,
    NfsStatus.NOXATTR: errno.ENODATA,
    NfsStatus.NAMETOOLONG: errno.ENAMETOOLONG,
    **dict.fromkeys((NfsStatus.NOENT, NfsStatus.STALE, NfsStatus.BADNAME), errno.ENOENT),
}


@dataclass
class _Node:
    """It lasts while the kernel remembers it."""

    names: Names
    look_ups: int = 0


@dataclass
class _Open:
    names: Names
    reader: Reader | None
    entries: list[bytes]


class _Operations(pyfuse3.Operations):  # type: ignore[misc]
    supports_dot_lookup = False

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._nodes = {pyfuse3.ROOT_INODE: _Node((), 1)}
        self._inodes: dict[Names, int] = {(): pyfuse3.ROOT_INODE}
        self._opens: dict[int, _Open] = {}
        self._numbers: Iterator[int] = itertools.count(pyfuse3.ROOT_INODE + 1)
        # So that a volume that hangs holds up no other.
        self._limiters = collections.defaultdict[Names, Any](lambda: trio.CapacityLimiter(_THREADS_PER_EXPORT))

    async def lookup(self, parent: int, name: bytes, context: Any) -> Any:
        names = (*self._nodes[parent].names, name)
        attributes = self._attributes(names, await self._ask(names, context, Reader.status))
        self._remember(names, attributes.st_ino)
        return attributes

    async def forget(self, counts: Iterable[tuple[int, int]]) -> None:
        for inode, count in counts:
            self._nodes[inode].look_ups -= count
            if self._nodes[inode].look_ups <= 0:
                del self._inodes[self._nodes.pop(inode).names]

    async def getattr(self, inode: int, context: Any) -> Any:
        names = self._nodes[inode].names
        return self._attributes(names, await self._ask(names, context, Reader.status) if names else LEADING)

    async def readlink(self, inode: int, context: Any) -> bytes:
        return await self._ask(self._nodes[inode].names, context, Reader.link_text)

    async def getxattr(self, inode: int, name: bytes, context: Any) -> bytes:
        return await self._ask(self._nodes[inode].names, context, lambda reader, names: reader.attribute(names, name))

    async def listxattr(self, inode: int, context: Any) -> list[bytes]:
        return await self._ask(self._nodes[inode].names, context, Reader.attribute_names)

    async def open(self, inode: int, flags: int, context: Any) -> Any:
        names, handle = self._nodes[inode].names, next(self._numbers)
        self._opens[handle] = _Open(names, await self._ask(names, context, Reader.open), [])
        # Without the page cache each read is checked, as it is by NFS.
        return pyfuse3.FileInfo(fh=handle, direct_io=True, keep_cache=False)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        names, reader = self._opens[handle].names, self._opens[handle].reader
        assert reader is not None
        return await self._run(names, lambda: reader.read(names, offset, length))

    async def opendir(self, inode: int, context: Any) -> int:
        """The top looks empty, to whatever walks the host's /run."""
        names, handle = self._nodes[inode].names, next(self._numbers)
        found = (
            await self._ask(names, context, lambda reader, names: (reader, reader.entries(names))) if names else None
        )
        self._opens[handle] = _Open(names, *(found or (None, [])))
        return handle

    async def readdir(self, handle: int, start: int, token: Any) -> None:
        opened, found = self._opens[handle], list[tuple[int, bytes, Status]]()
        while opened.reader and not found and start < len(opened.entries):
            asked = opened.entries[start : start + _ENTRIES_AT_ONCE]
            statuses = await self._run(opened.names, opened.reader.statuses, opened.names, asked)
            found = [
                (next_one, name, statuses[name]) for next_one, name in enumerate(asked, start + 1) if name in statuses
            ]
            start += len(asked)
        for next_one, name, status in found:
            attributes = self._attributes((*opened.names, name), status)
            if not pyfuse3.readdir_reply(token, name, attributes, next_one):
                break
            self._remember((*opened.names, name), attributes.st_ino)

    async def release(self, handle: int) -> None:
        del self._opens[handle]

    releasedir = release

    async def statfs(self, context: Any) -> Any:
        """With no blocks, df leaves it out."""
        return pyfuse3.StatvfsData()

    def _attributes(self, names: Names, status: Status) -> Any:
        found = pyfuse3.EntryAttributes()
        found.st_ino = self._inodes.get(names) or next(self._numbers)
        found.st_mode, found.st_uid, found.st_gid, found.st_size, found.st_blocks = status[:5]
        found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns = status[5:]
        found.st_nlink = 2 if stat.S_ISDIR(status.mode) else 1
        found.attr_timeout, found.entry_timeout = 1, int(len(names) < 2)
        return found

    def _remember(self, names: Names, inode: int) -> None:
        self._inodes[names] = inode
        self._nodes.setdefault(inode, _Node(names)).look_ups += 1

    async def _ask(self, names: Names, context: Any, question: Callable[[Reader, Names], _Result]) -> _Result:
        who = context.pid, context.uid, context.gid
        return await self._run(names, lambda: question(self._snapshots.reader_for(*who), names))

    async def _run(self, names: Names, job: Callable[..., _Result], *arguments: object) -> _Result:
        limiter = self._limiters[names[:1] if names[:1] in self._inodes else ()]
        # The kernel waits for an answer to each request, even if the loop is being ended.
        with trio.CancelScope(shield=True):
            error, result = await trio.to_thread.run_sync(_attempt, job, arguments, limiter=limiter)
        if error:
            raise pyfuse3.FUSEError(error)
        return result  # type: ignore[no-any-return]


def _attempt(job: Callable[..., Any], arguments: tuple[object, ...]) -> tuple[int, Any]:
    """No exception leaves the thread, since its traceback would hold the files."""
    try:
        return 0, job(*arguments)
    except NfsError as error:
        return _ERRORS.get(error.status, errno.EIO), None
    except OSError as error:
        return error.errno or errno.EIO, None
    except Exception:
        logger.exception("a previous version could not be read")
        return errno.EIO, None


def serve(snapshots: Snapshots, mount_point: Path, stopper: Future[Callable[[], None]]) -> None:
    """Mounts it, and gives `stopper` what ends this, from another thread. Raises RuntimeError."""
    pyfuse3.init(_Operations(snapshots), str(mount_point), _OPTIONS)
    try:
        # pyfuse3 reads with the GIL held, and would wait there if the process that asked has just been killed.
        os.set_blocking(_device_descriptor(), False)
        trio.run(_answer, stopper)
    finally:
        pyfuse3.close(unmount=True)


async def _answer(stopper: Future[Callable[[], None]]) -> None:
    token = trio.lowlevel.current_trio_token()
    stopper.set_result(lambda: token.run_sync_soon(pyfuse3.terminate))
    has_ended = False
    while not has_ended:
        try:
            await pyfuse3.main()
            has_ended = True
        except* BlockingIOError:
            pass


def _device_descriptor() -> int:
    return next(int(link.name) for link in Path("/proc/self/fd").iterdir() if os.path.realpath(link) == "/dev/fuse")
