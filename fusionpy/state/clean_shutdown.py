"""What a server that stops in good order leaves its successor: which uses of which files a reclaim could be hurt by.

All else may be granted during grace (RFC 8881 section 8.4.2.1). Without that, one idle client would pause all others
until its next renewal. The note is only advice: one that is missing, damaged or out of date costs a full grace period.
For a crash, `summaries` keeps a note of the same form for each client.
"""

import contextlib
import hashlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from enum import IntFlag
from pathlib import Path

import msgspec

from fusionpy.state.clients import Client
from fusionpy.state.locks import LockTable
from fusionpy.state.ranges import Range
from fusionpy.xdr.constants import Share, StateKind

NAME = "handover"
_FORMAT = 1
_DIGEST_BYTES = 32
# An older note may have come back with a backup, and its boot count with it.
_LONGEST_GAP_SECONDS = 600


class Use(IntFlag):
    READ = Share.READ
    WRITE = Share.WRITE
    SHARED_LOCK = 4
    EXCLUSIVE_LOCK = 8

    @classmethod
    def of_lock(cls, wanted: Range) -> "Use":
        return cls.EXCLUSIVE_LOCK if wanted.is_exclusive else cls.SHARED_LOCK


class Reach(IntFlag):
    """Where a client may hold anything at all. The first two are those of native code."""

    FILES = 1
    DIRECTORIES = 2
    # Nor is it known how much.
    UNCOUNTED = 4


# By a file's kernel handle, the uses that each client's state rules out. Two volumes' files may share a handle, which
# only makes the other wait too.
Barriers = dict[bytes, dict[bytes, int]]


class Held(msgspec.Struct):
    """What clients may reclaim. The counts tell how much room must be kept for it."""

    barriers: Barriers
    open_files: int
    lock_descriptors: int
    # By owner, beyond the barriers.
    reaches: dict[bytes, int] = msgspec.field(default_factory=dict)

    @classmethod
    def anything_by(cls, owners: Iterable[bytes]) -> "Held":
        return cls({}, 0, 0, dict.fromkeys(owners, int(~Reach(0))))

    def add(self, other: "Held", owners: set[bytes]) -> None:
        """What these owners have in the other."""
        for handle, by_owner in other.barriers.items():
            for owner in owners & by_owner.keys():
                own = self.barriers.setdefault(handle, {})
                own[owner] = own.get(owner, 0) | by_owner[owner]
        self.reaches |= {owner: other.reaches[owner] for owner in owners & other.reaches.keys()}
        self.open_files += other.open_files
        self.lock_descriptors += other.lock_descriptors


class _Note(msgspec.Struct):
    format: int
    boot_count: int
    written_at: float
    held: Held


def barriers_of(clients: Iterable[Client], locks: LockTable) -> Barriers:
    barriers: Barriers = defaultdict(lambda: defaultdict(int))
    for client in clients:
        # These come first, since one may be exchanged for opens meanwhile.
        for delegation in client.native.states(StateKind.DELEGATION):
            if file := delegation.file:
                # Its holder may have granted locks by itself.
                uses = ~Use(0) if delegation.access & Share.WRITE else Use.WRITE | Use.EXCLUSIVE_LOCK
                barriers[file.key[1]][client.owner] |= int(uses)
        for opened in client.native.states(StateKind.OPEN):
            if opened.deny and (file := opened.file):
                barriers[file.key[1]][client.owner] |= opened.deny
        for state in client.native.states(StateKind.LOCK):
            if (lock := locks.states.get(state)) and lock.holds_locks:
                is_exclusive = any(held.is_exclusive for held in lock.file.holdings[lock.owner])
                uses = Use.EXCLUSIVE_LOCK | Use.SHARED_LOCK if is_exclusive else Use.EXCLUSIVE_LOCK
                barriers[lock.file.ref.key[1]][client.owner] |= int(uses)
    return barriers


def write_note(path: Path, boot_count: int, held: Held) -> None:
    """Waits until it is on disk."""
    note = msgspec.msgpack.encode(_Note(_FORMAT, boot_count, time.time(), held))
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        # In place, so that a full volume has room for it.
        file.write(hashlib.sha256(note).digest() + note)
        file.truncate()
        os.fdatasync(file.fileno())


def read_note(path: Path, boot_count: int, longest_gap: float = math.inf) -> Held | None:
    """Waits. None unless the boot just before this one wrote it."""
    try:
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() != content[:_DIGEST_BYTES]:
            return None
        note = msgspec.msgpack.decode(content[_DIGEST_BYTES:], type=_Note)
    except (OSError, msgspec.DecodeError):
        return None
    is_recent = abs(time.time() - note.written_at) < longest_gap
    return note.held if is_recent and (note.format, note.boot_count + 1) == (_FORMAT, boot_count) else None


def leave(directory: Path, boot_count: int, held: Held) -> None:
    """Waits."""
    with contextlib.suppress(OSError):
        write_note(directory / NAME, boot_count, held)


def take(directory: Path, boot_count: int) -> Held | None:
    """Waits."""
    return read_note(directory / NAME, boot_count, _LONGEST_GAP_SECONDS)
