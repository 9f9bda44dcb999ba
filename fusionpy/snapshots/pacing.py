"""Keeps work on snapshots out of the clients' way."""

import contextlib
import os
import time
from collections.abc import Iterator

_NICENESS = 10
_CHANGES_PER_TURN = 128
_RESTS_PER_TURN = 4
_LONGEST_REST_SECONDS = 0.05
# Of a core. An idle server uses far less.
_BUSY_SHARE = 0.05


@contextlib.contextmanager
def behind_clients() -> Iterator[None]:
    """Lowers this thread's priority, which the kernel then does at the disk too."""
    before = os.getpriority(os.PRIO_PROCESS, 0)
    os.setpriority(os.PRIO_PROCESS, 0, max(before, _NICENESS))
    try:
        yield
    finally:
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, before)


class Pacer:
    """No priority covers XFS's log, which each client's sync writes out. So changes rest while the server is busy."""

    def __init__(self, server_pid: int) -> None:
        # What clock_getcpuclockid() gives, which Python lacks.
        self._server_clock = ~server_pid << 3 | 2
        self._changes = 0
        self._turn = time.monotonic(), self._server_seconds()

    def count_change(self) -> None:
        self._changes += 1
        if self._changes % _CHANGES_PER_TURN == 0:
            worked, served = time.monotonic() - self._turn[0], self._server_seconds() - self._turn[1]
            if served > _BUSY_SHARE * worked:
                time.sleep(min(_RESTS_PER_TURN * worked, _LONGEST_REST_SECONDS))
            self._turn = time.monotonic(), self._server_seconds()

    def _server_seconds(self) -> float:
        try:
            return time.clock_gettime(self._server_clock)
        except OSError:
            return 0  # It has stopped.
