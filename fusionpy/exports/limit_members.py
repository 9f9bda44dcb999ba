"""Tells the limits which groups the name service gives each caller, whatever the caller's credential leaves out.

It asks about users and never for a group's members, which SSSD and Active Directory may not list.
"""

import asyncio
import contextlib
import time
from array import array

from fusionpy._native.rpc import limits as native
from fusionpy.background import Background
from fusionpy.identity.answers import Answers, NativeTable
from fusionpy.identity.errors import NameServiceUnreachable
from fusionpy.identity.name_service import NameService

_POLL_SECONDS = 0.1
_MOST_USERS = 8192
# The name service's own cache decides how fresh an answer is. This is how long one outlasts an outage.
_KEPT_SECONDS = 30 * 86400


class Members:
    def __init__(self, name_service: NameService) -> None:
        self._name_service = name_service
        table = NativeTable(native.GROUPS_BY_UID, lambda gids: array("I", gids).tobytes())
        self._groups: Answers[int, tuple[int, ...]] = Answers(_KEPT_SECONDS, _MOST_USERS, table)
        self._asked: set[int] = set()
        # Set while some group has a limit.
        self.are_needed = asyncio.Event()

    async def keep_following(self) -> None:
        look_ups = Background()
        try:
            while await self.are_needed.wait():
                for uid in native.take_callers() - self._asked:
                    self._asked.add(uid)
                    look_ups.start(self._look_up(uid))
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            await look_ups.close()
            self._groups.clear()

    async def _look_up(self, uid: int) -> None:
        with contextlib.suppress(NameServiceUnreachable):
            account = await self._name_service.account_of(uid)
            groups, now = account.groups if account else (), time.monotonic()
            earlier = self._groups.peek(uid, now)
            # Ids that a client makes up take no room.
            if groups != (earlier.value if earlier else ()):
                self._groups.store(uid, groups, now)
                native.note_changed_groups()
        self._asked.discard(uid)
