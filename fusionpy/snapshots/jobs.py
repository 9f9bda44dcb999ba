"""The server's work on snapshots, in a process of its own so that it takes neither the GIL nor clients' time."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
import time

import msgspec

from fusionpy.blocking import for_loop, start_thread
from fusionpy.config.snapshots import Schedule
from fusionpy.snapshots import creating, schedule
from fusionpy.snapshots.pacing import Pacer, behind_clients
from fusionpy.snapshots.store import Snapshot, SnapshotError, Store
from fusionpy.vfs import walking

_STOP_SECONDS = 10
_TURN_SECONDS = 60
# XFS frees a removed file's blocks a little later.
_SETTLING_SECONDS = 0.25
_MOST_SETTLING_ROUNDS = 40


class TakeScheduled(msgspec.Struct, tag=True):
    roots: list[int]
    leave_out: list[int]
    schedule: Schedule


class MakeRoom(msgspec.Struct, tag=True):
    """Frees what a crash has left or else deletes the oldest snapshot, among the exports of one volume."""

    roots: list[int]
    needed: int


class Result(msgspec.Struct):
    failure: str | None = None
    # The one that was taken or deleted, and its root's place in the job.
    snapshot: Snapshot | None = None
    index: int = 0
    warnings: list[bytes] = []


async def run(job: TakeScheduled | MakeRoom) -> Result:
    """Its roots are descriptors. Cancelling it kills the process, which leaves the store as a crash would."""
    try:
        # Unlike the loop's own, this start does not copy the server's memory.
        process = await for_loop(start_thread("snapshots", lambda: _start(job)))
    except OSError as error:
        return Result(f"cannot start {sys.executable}: {error.strerror}")
    ended = for_loop(start_thread("snapshots", lambda: _await_result(process)))
    try:
        return await asyncio.shield(ended)
    finally:
        process.kill()
        await asyncio.wait([ended], timeout=_STOP_SECONDS)


def _start(job: TakeScheduled | MakeRoom) -> subprocess.Popen[bytes]:
    # Not -m, which warns that the package has imported this module already.
    command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()", msgspec.json.encode(job).decode()]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=job.roots)


def _await_result(process: subprocess.Popen[bytes]) -> Result:
    with process:
        assert process.stdout is not None
        output = process.stdout.read()
    return msgspec.json.decode(output, type=Result) if output else Result(f"it ended with status {process.returncode}")


def explain(error: OSError | SnapshotError) -> str:
    if isinstance(error, PermissionError) and error.strerror == os.strerror(error.errno or 0):
        return f"{error.strerror}; snapshots need root, with CAP_SYS_ADMIN"
    return getattr(error, "strerror", None) or str(error)


def _take_scheduled(job: TakeScheduled) -> Result:
    pacer = Pacer(os.getppid())
    with behind_clients(), walking.reopened(job.roots[0]) as root:
        creating.check_volume(root)
        with contextlib.closing(Store.make(root)) as store, store.changing():
            snapshot, warnings = creating.create(store, root, set(job.leave_out), pacer, is_scheduled=True)
            if [each for each in schedule.expired(job.schedule, store.snapshots()) if store.withdraw(each)]:
                store.sweep(pacer.count_change)
    return Result(snapshot=snapshot, warnings=list(map(os.fsencode, warnings)))


def _make_room(job: MakeRoom) -> Result:
    with contextlib.ExitStack() as held:
        stores = {index: store for index, root in enumerate(job.roots) if (store := Store.open(root))}
        for store in stores.values():
            held.callback(store.close)
            _take_turn(store, held)
            store.sweep()
        if not any(_stays_short(store, job.needed) for store in list(stores.values())[:1]):
            return Result()
        candidates = [(index, each) for index in stores for each in stores[index].snapshots()]
        for index, snapshot in sorted(candidates, key=lambda candidate: candidate[1].time):
            if stores[index].withdraw(snapshot):
                stores[index].sweep()
                _stays_short(stores[index], job.needed)
                return Result(snapshot=snapshot, index=index)
    return Result("no snapshot is left but those that a restore is reading" if candidates else "no snapshot is left")


def _take_turn(store: Store, held: contextlib.ExitStack) -> None:
    """A `create` gives up by itself on a full volume. One that has been suspended must not hold writers up for ever."""
    deadline = time.monotonic() + _TURN_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            held.enter_context(store.changing(wait=False))
            return
        time.sleep(_SETTLING_SECONDS)
        if not store.is_short(share=creating.LEAST_SHARE_OF_RESERVE):
            deadline = time.monotonic() + _TURN_SECONDS
    raise SnapshotError("a 'fusionpy snapshot' command is in the way; let it go on, or end it")


def _stays_short(store: Store, needed: int) -> bool:
    """Waits while the free space grows."""
    free = -1
    for _ in range(_MOST_SETTLING_ROUNDS):
        before, free = free, os.statvfs(store.descriptor).f_bavail
        if free <= before or not store.is_short(needed):
            break
        time.sleep(_SETTLING_SECONDS)
    return store.is_short(needed)


def _end_with_server() -> None:
    """Or a cluster could not unmount the volume."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_server, daemon=True).start()
    job = msgspec.json.decode(sys.argv[1], type=TakeScheduled | MakeRoom)
    try:
        result = _take_scheduled(job) if isinstance(job, TakeScheduled) else _make_room(job)
    except (OSError, SnapshotError) as error:
        result = Result(explain(error))
    sys.stdout.buffer.write(msgspec.json.encode(result))
