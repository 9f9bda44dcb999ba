"""The grace period after a restart, and who may reclaim in it (RFC 8881 section 8.4)."""

import stat
from collections.abc import Callable, Iterable

from fusionpy._native.nfs4.new_files import is_new
from fusionpy._native.vfs.references import FileRef
from fusionpy.state.clean_shutdown import Held, Reach
from fusionpy.state.clients import Client
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

# A client that is still reclaiming when the time is up may pause for this long.
PAUSE_SECONDS = 2


class Grace:
    """Lasts until the recorded clients are back, or for `seconds`. Reclaims that keep coming may double that."""

    def __init__(
        self,
        recorded: Iterable[bytes],
        now: float,
        seconds: int,
        on_end: Callable[[set[bytes]], None],
        held: Held | None = None,
        leaves_room_for: Callable[[Held], bool] = lambda held: True,
    ) -> None:
        """`on_end` gets the owners that did not finish reclaiming. Without `held` they may reclaim anything."""
        self.awaited = set(recorded)
        self._held, self._leaves_room_for = held or Held.anything_by(self.awaited), leaves_room_for
        self.ends_at, self._latest_end = now + seconds, now + 2 * seconds
        self._has_new_reclaims = False
        self._on_end = on_end

    @property
    def is_on(self) -> bool:
        return bool(self.awaited)

    def admit(self, client: Client, reclaim: bool, denies: bool = False) -> None:
        """Raise unless the client may reclaim, or may take new state, which must then pass `admit_use` too.

        Plain opens leave no barrier, so one that `denies` others access could be in the way of any.
        """
        if reclaim:
            if client.native.has_reclaimed or client.owner not in self.awaited:
                raise NfsError(Status.NO_GRACE)
            self._has_new_reclaims = True
        # The second holds even with no grace period (RFC 8881 section 18.51.3).
        elif not client.native.has_reclaimed or (self.awaited and (denies or not self._can_spare_state())):
            raise NfsError(Status.GRACE)

    def admit_use(self, file: FileRef, uses: int) -> None:
        """Raise if a client that is not back could have state in the way. A change counts as writing."""
        if not self.awaited or not file.export_id or not file.identity:
            return
        by_owner = self._held.barriers.get(file.key[1], {})
        if any(ruled_out & uses and owner in self.awaited for owner, ruled_out in by_owner.items()):
            raise NfsError(Status.GRACE)
        reach = Reach.DIRECTORIES if file.format == stat.S_IFDIR else Reach.FILES
        if self._is_awaited_with(reach) and not is_new(file):
            raise NfsError(Status.GRACE)

    def add_awaited(self, held: Held) -> Held:
        """For a stop: with the state of the clients that have still not come back."""
        if self.awaited:
            held.add(self._held, self.awaited)
        return held

    def _is_awaited_with(self, reach: int) -> bool:
        return any(its & int(reach) and owner in self.awaited for owner, its in self._held.reaches.items())

    def _can_spare_state(self) -> bool:
        return not self._is_awaited_with(Reach.UNCOUNTED) and self._leaves_room_for(self._held)

    def stop_waiting_for(self, client: Client) -> None:
        self.give_up_on(client.owner)

    def give_up_on(self, owner: bytes) -> None:
        if owner in self.awaited:
            self.awaited.remove(owner)
            if not self.awaited:
                self._on_end(set())

    def check_time(self, now: float) -> None:
        if self._has_new_reclaims:
            self._has_new_reclaims = False
            self.ends_at = min(max(self.ends_at, now + PAUSE_SECONDS), self._latest_end)
        if self.awaited and now >= self.ends_at:
            absent, self.awaited = self.awaited, set()
            self._on_end(absent)
