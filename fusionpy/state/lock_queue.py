"""The owners that wait for locks on one file, in order of arrival (RFC 8881 section 9.6).

A server cannot hand a lock over: the client must ask again. So once nothing is in a waiter's way it gets a short
turn, in which the range is kept for it. A waiter without a turn holds nobody up. The queue therefore adds no
deadlock to those of a local disk, where a waiting writer does not keep readers out either.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fusionpy.state.clients import Client
from fusionpy.state.opens import Open
from fusionpy.state.ranges import Range

TURN_SECONDS = 1.0
# Linux asks again every 30 seconds at the longest.
SILENCE_SECONDS = 90.0


class Owner(NamedTuple):
    client: Client
    name: bytes


class Claim(NamedTuple):
    """A lock that is held or wanted."""

    owner: Owner
    range: Range

    def conflicts_with(self, other: "Claim") -> bool:
        return self.range.conflicts_with(other.range) and self.owner != other.owner


@dataclass(eq=False, slots=True)
class Waiter:
    claim: Claim
    open: Open
    # As the client knows the file, which depends on the export.
    handle: bytes
    leaves_at: float = 0.0
    # A program on the server is in its way, and will not say when it lets go.
    is_behind_local_lock: bool = False


class LockQueue:
    __slots__ = ("_turn_seconds", "_turns", "_waiters")

    def __init__(self) -> None:
        self._waiters: dict[Claim, Waiter] = {}
        self._turns: set[Claim] = set()
        self._turn_seconds = TURN_SECONDS

    def __len__(self) -> int:
        return len(self._waiters)

    def __iter__(self) -> Iterator[Waiter]:
        return iter(self._waiters.values())

    def __contains__(self, claim: Claim) -> bool:
        return claim in self._waiters

    def join(self, waiter: Waiter, now: float) -> None:
        """One that is here already keeps its place, but not its turn."""
        waiter.leaves_at = now + SILENCE_SECONDS
        self._waiters[waiter.claim] = waiter
        self._turns.discard(waiter.claim)

    def leave(self, claim: Claim) -> None:
        self._waiters.pop(claim, None)
        if claim in self._turns:
            self._turns.remove(claim)
            self._turn_seconds = TURN_SECONDS

    def find_conflicting_turn(self, claim: Claim) -> Claim | None:
        return next((turn for turn in self._turns if turn.conflicts_with(claim)), None)

    def advance(self, is_blocked: Callable[[Claim], bool], now: float) -> list[Waiter]:
        """Return the waiters whose turn begins. `is_blocked` tells whether a held lock is in a claim's way."""
        self._drop_absent(now)
        called = []
        for claim, waiter in self._waiters.items():
            if claim in self._turns or waiter.is_behind_local_lock:
                continue
            if not is_blocked(claim) and not self.find_conflicting_turn(claim):
                self._turns.add(claim)
                waiter.leaves_at = now + self._turn_seconds
                called.append(waiter)
        return called

    def _drop_absent(self, now: float) -> None:
        absent = {waiter.claim for waiter in self if now >= waiter.leaves_at or waiter.open.is_released}
        # However many have gone in a row, their turns add up to two whole ones.
        if any(now >= self._waiters[claim].leaves_at for claim in absent & self._turns):
            self._turn_seconds /= 2
        self._turns -= absent
        for claim in absent:
            del self._waiters[claim]
