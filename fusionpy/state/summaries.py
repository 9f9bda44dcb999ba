"""Keeps a note on disk of what each client may hold, so that after a crash others wait only for that.

A busy client's note says only how far it reaches: any file, and perhaps any directory. So its opens write nothing. Once
it has asked for no state for a while, native code is told to grant it none unasked, and the note lists what it holds.
Its next open then waits for the wider note. That suits the grace period, which is long only for clients that were idle
or dead. With no note, or a torn one, a client may hold anything.
"""

import asyncio
import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

from fusionpy.blocking import ThreadPool
from fusionpy.state.clean_shutdown import Held, Reach, barriers_of, read_note, write_note
from fusionpy.state.clients import Client, ClientTable
from fusionpy.state.locks import LockTable

NAME = "summaries"
REVIEW_SECONDS = 2
_EVERYWHERE = Reach.FILES | Reach.DIRECTORIES
_WAIT_SECONDS = 5
_THREADS = 4
# Of stateids and locked ranges. Listing more would hold up the front end, so such a client counts as busy.
_MOST_LISTED = 1 << 14


class _Stored(NamedTuple):
    # No note that the disk may have allows less.
    reach: int
    size: int


class _Writing(NamedTuple):
    began_at: float
    succeeds: asyncio.Task[bool]


def take(state_directory: Path, boot_count: int, owners: Iterable[bytes]) -> Held:
    """Waits. What these clients may have held when the last boot ended."""
    directory, held = state_directory / NAME, Held({}, 0, 0)
    for owner in owners:
        held.add(read_note(_path_of(directory, owner), boot_count) or Held.anything_by([owner]), {owner})
    shutil.rmtree(directory, ignore_errors=True)
    return held


class Summaries:
    def __init__(self, state_directory: Path, boot_count: int, clients: ClientTable, locks: LockTable) -> None:
        # If a failed volume is detached, its notes must not seem to be gone.
        self._descriptor = os.open(state_directory, os.O_PATH)
        self._directory, self._boot_count = Path(f"/proc/self/fd/{self._descriptor}", NAME), boot_count
        self._clients, self._locks = clients, locks
        self._stored: dict[bytes, _Stored] = {}
        self._writing: dict[bytes, _Writing] = {}
        # Those that had state at the last review. One that comes and goes within two costs no note.
        self._holders: set[bytes] = set()
        self._pool = ThreadPool("summaries", _THREADS)

    async def widen(self, client: Client) -> bool:
        """Before it is vouched for. After False it gets plain opens, and only what else its note allows."""
        owner, wanted = client.owner, client.native.reach_asked() | Reach.FILES
        while wanted & ~self._reach_of(owner):
            began_at, succeeds = self._writing.get(owner) or self._note(client, wanted | self._reach_of(owner))
            await asyncio.wait([succeeds], timeout=max(0, began_at + _WAIT_SECONDS - time.monotonic()))
            if not (succeeds.done() and succeeds.result()):
                break
        client.native.set_reach(self._reach_of(owner))
        return not wanted & ~self._reach_of(owner)

    async def review(self, awaited: Container[bytes]) -> None:
        """Call every REVIEW_SECONDS. A client that is `awaited` may believe in more than the server knows."""
        holders, self._holders = self._holders, {client.owner for client in self._clients if client.has_state}
        for owner in holders & self._holders | self._stored.keys():
            if owner in self._writing or owner in awaited:
                continue
            if client := self._clients.confirmed_with(owner):
                self._revise(client)
            else:
                self._begin(owner, None, None)
            await asyncio.sleep(0)

    async def close(self) -> None:
        await asyncio.gather(*(writing.succeeds for writing in self._writing.values()))
        self._pool.close(wait=False)
        os.close(self._descriptor)

    def _reach_of(self, owner: bytes) -> int:
        return int(self._stored[owner].reach if owner in self._stored else _EVERYWHERE)

    def _size_of(self, client: Client) -> int:
        return client.native.counts.stateids + self._locks.range_counts[client]

    def _revise(self, client: Client) -> None:
        size, stored = self._size_of(client), self._stored.get(client.owner)
        reach = client.native.reach_asked(starts_anew=True)
        if size > _MOST_LISTED or client.has_revoked_state:
            reach |= Reach.FILES
        if reach and client.native.holds_directories:
            reach |= Reach.DIRECTORIES
        # A busy one's size only tells how much room to keep for its reclaims.
        if stored and stored.reach == reach and (size <= 2 * stored.size if reach else size == stored.size):
            return
        self._note(client, reach)

    def _note(self, client: Client, reach: int) -> _Writing:
        owner, native = client.owner, client.native
        allowed = self._reach_of(owner) & reach
        # Only then does what it holds stand still.
        native.set_reach(allowed)
        if reach and native.holds_directories:
            reach |= Reach.DIRECTORIES
        counts, size = native.counts, self._size_of(client)
        held = Held(
            {} if reach else barriers_of([client], self._locks),
            counts.opens + counts.delegations,
            counts.stateids - counts.opens - counts.delegations,
            {owner: int(reach)},
        )
        self._stored[owner] = _Stored(allowed, size)
        return self._begin(owner, held, _Stored(reach, size))

    def _begin(self, owner: bytes, held: Held | None, stored: _Stored | None) -> _Writing:
        self._writing[owner] = _Writing(time.monotonic(), asyncio.create_task(self._write(owner, held, stored)))
        return self._writing[owner]

    async def _write(self, owner: bytes, held: Held | None, stored: _Stored | None) -> bool:
        try:
            if await self._pool.run(_replace, _path_of(self._directory, owner), self._boot_count, held) and stored:
                self._stored[owner] = stored
            else:
                del self._stored[owner]
        except OSError:
            return False
        finally:
            del self._writing[owner]
        if client := self._clients.confirmed_with(owner):
            client.native.set_reach(self._reach_of(owner))
        return True


def _path_of(directory: Path, owner: bytes) -> Path:
    return directory / hashlib.sha256(owner).hexdigest()


def _replace(path: Path, boot_count: int, held: Held | None) -> bool:
    """Waits. False if there is now no note, which takes no room and is always right."""
    if held:
        with contextlib.suppress(OSError):
            path.parent.mkdir(0o700, exist_ok=True)
            write_note(path, boot_count, held)
            return True
    path.unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as opened:
        opened.callback(os.close, directory := os.open(path.parent, os.O_RDONLY))
        os.fsync(directory)
    return False
