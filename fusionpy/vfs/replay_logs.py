"""Gives the exports' replay logs (cext/vfs/replay_log.pyx) a place on their own volumes, and clears them away."""

import asyncio
import contextlib
import errno
import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from fusionpy._native.nfs4 import replays
from fusionpy._native.vfs.names import HIDDEN_PREFIX, LOG_SUFFIX
from fusionpy._native.vfs.references import FileRef
from fusionpy._native.vfs.replay_log import ExportLog
from fusionpy.errors import printable
from fusionpy.logs import throttled_logger
from fusionpy.vfs import private, projects, walking
from fusionpy.vfs.hidden_links import may_run_out
from fusionpy.vfs.layout import ServedExport
from fusionpy.vfs.rules import is_writable
from fusionpy.vfs.tree import Roots, Served
from fusionpy.vfs.workers import Workers

logger = throttled_logger(__name__)

_NAME_IN_STATE = b"replay-log"
_REVIEW_SECONDS = 10
# Neither a start nor a reload must wait for a frozen volume. Its own changes wait for their log.
_LOAD_SECONDS = 2
# Clients are back by then.
_KEPT_SECONDS, _KEPT_LEASES = 600, 4


class ReplayLogs:
    """A volume has one directory for them: in the state directory if that is on it, or else hidden at its top."""

    _workers: Workers

    def __init__(self, state_dir: Path, server_id: bytes, lease: int) -> None:
        self._state_dir = state_dir
        # Another server may export from the same volume.
        self._hidden_name = HIDDEN_PREFIX + server_id[:8].hex().encode() + LOG_SUFFIX
        self._seconds_kept = _KEPT_SECONDS + _KEPT_LEASES * lease
        # These are by export id. A log outlasts its export, which calls in progress may still use.
        self._logs: dict[int, ExportLog] = {}
        self._loading: dict[int, asyncio.Future[None]] = {}
        # Whether it was loaded for writing, if it was.
        self._loaded: dict[int, bool] = {}
        self._failures: dict[int, int] = {}
        # At the stop, those with a change whose call may yet be sent again.
        self._needed: set[int] = set()

    @contextlib.asynccontextmanager
    async def in_use(self, served: Served, workers: Workers, handle_key: bytes) -> AsyncIterator[None]:
        """It must end after the threads have stopped, and while the clients still have their sessions."""
        self._workers = workers
        replays.set_key(hashlib.blake2b(b"replay log", key=handle_key, digest_size=16).digest())
        try:
            await self._read_all(served.roots)
            await self.follow(served.roots)
            yield
        finally:
            await asyncio.gather(*self._loading.values())
            self._needed = {number for number, log in self._logs.items() if log.close()}

    async def follow(self, roots: Roots) -> None:
        """Before clients can reach these exports."""
        if loading := self._begin_loading(roots):
            await asyncio.wait(loading, timeout=_LOAD_SECONDS)

    async def _read_all(self, roots: Roots) -> None:
        """However long it takes, or a call that was done would be told that its session is unknown."""
        for root in roots.values():
            if (number := root.export_id) not in self._logs:
                self._logs[number] = ExportLog(number)
                self._loading[number] = self._workers.run_unrefused(root.volume, self._read, root)
        if self._loading:
            await asyncio.wait(self._loading.values())

    def _begin_loading(self, roots: Roots) -> list[asyncio.Future[None]]:
        """Of those that need it."""
        self._loading = {number: job for number, job in self._loading.items() if not job.done()}
        # What a volume holds may change while it is not served.
        for number in self._loaded.keys() - {root.export_id for root in roots.values()}:
            del self._loaded[number]
        begun = []
        for export, root in roots.items():
            number = root.export_id
            if number not in self._loading and self._loaded.get(number) not in (True, is_writable(export.rules)):
                if number not in self._logs:
                    self._logs[number] = ExportLog(number)
                self._loading[number] = self._workers.run_unrefused(root.volume, self._load, export, root)
                self._loading[number].add_done_callback(self._logs[number].open)
                begun.append(self._loading[number])
        return begun

    async def keep(self, served: Served) -> None:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            for export, root in served.roots.items():
                if number := self._logs[root.export_id].take_failure():
                    self._report(export, root, number)
                # Its files are missing.
                if number in (errno.ENOENT, errno.ESTALE):
                    self._loaded.pop(root.export_id, None)
            self._begin_loading(served.roots)

    async def tidy(self, served: Served) -> None:
        """Call once the clients have been ended, since a delegation of the volume's top would hold it up."""
        roots = served.roots.values()
        busy_volumes = {root.volume for root in roots if root.export_id in self._needed}
        for root in {root.volume: root for root in roots if self._loaded.get(root.export_id)}.values():
            if root.volume not in busy_volumes:
                await asyncio.to_thread(self._clear_away, root)

    def _read(self, root: FileRef) -> None:
        """Waits. `_load` meets any failure again, and reports it."""
        with (
            contextlib.suppress(OSError),
            self._place_for(root) as (parent, name),
            _opened(parent, name, will_write=False) as directory,
        ):
            self._logs[root.export_id].read(directory, self._seconds_kept)

    def _load(self, export: ServedExport, root: FileRef) -> None:
        """Waits."""
        number, will_write = root.export_id, is_writable(export.rules)
        try:
            with self._place_for(root) as (parent, name), _opened(parent, name, will_write) as directory:
                self._logs[number].load(directory, self._seconds_kept, will_write)
        except OSError as error:
            # Nothing is missed where nothing can change.
            if will_write and error.errno != errno.EROFS:
                self._report(export, root, error.errno or errno.EIO)
            if will_write:
                return
        self._loaded[number] = will_write

    def _clear_away(self, root: FileRef) -> None:
        """Waits. It stays where the next start might find no room for it."""
        with contextlib.suppress(OSError), self._place_for(root) as (parent, name):
            if not may_run_out(parent):
                with walking.closing(private.open_directory(parent, name)) as directory:
                    for page in os.listdir(directory):
                        os.unlink(page, dir_fd=directory)
                os.rmdir(name, dir_fd=parent)

    @contextlib.contextmanager
    def _place_for(self, root: FileRef) -> Iterator[tuple[int, bytes]]:
        if os.stat(self._state_dir).st_dev == root.volume:
            with walking.closing(os.open(self._state_dir, os.O_PATH)) as parent:
                yield parent, _NAME_IN_STATE
        else:
            with walking.closing(_open_top(root)) as parent:
                yield parent, self._hidden_name

    def _report(self, export: ServedExport, root: FileRef, number: int) -> None:
        if self._failures.get(root.export_id) != number:
            self._failures[root.export_id] = number
            logger.warning(
                "cannot write the replay log of %s: %s; until it can be written, a change that is under way"
                " at a crash may be reported as failed",
                printable(export.path),
                os.strerror(number),
            )


def _open_top(root: FileRef) -> int:
    """Of the mount, or of the btrfs subvolume."""
    top = os.dup(root.descriptor)
    try:
        for directory in walking.ancestors(root.descriptor):
            if os.fstat(directory).st_dev != root.volume:
                break
            os.dup2(directory, top, inheritable=False)
    except OSError:
        os.close(top)
        raise
    return top


@contextlib.contextmanager
def _opened(parent: int, name: bytes, will_write: bool) -> Iterator[int]:
    if will_write:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
    with walking.closing(private.open_directory(parent, name)) as directory:
        if will_write:
            # So that no ACL or directory quota refuses a page. One on a read-only volume must still be read.
            with contextlib.suppress(OSError):
                private.disinherit(directory)
                if projects.project_in(directory):
                    projects.label(directory, projects.NO_PROJECT)
        yield directory
