"""When a scheduled snapshot is due, and which ones are kept. It is given the time, and goes by the local calendar."""

from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import NamedTuple

from fusionpy.config.snapshots import Schedule
from fusionpy.snapshots.store import Snapshot


class _Period(NamedTuple):
    seconds: int
    key_of: Callable[[datetime], Hashable]


# The shortest first. With the offset, the hour that repeats in autumn counts twice.
_PERIODS = {
    "hourly": _Period(3600, lambda moment: (moment.date(), moment.hour, moment.utcoffset())),
    "daily": _Period(86400, datetime.date),
    "weekly": _Period(7 * 86400, lambda moment: moment.isocalendar()[:2]),
}


def _key(period: _Period, moment: float) -> Hashable:
    return period.key_of(datetime.fromtimestamp(moment).astimezone())


def _shortest(schedule: Schedule) -> _Period:
    return next(period for name, period in _PERIODS.items() if getattr(schedule, name))


def interval_of(schedule: Schedule) -> int:
    return _shortest(schedule).seconds


def is_due(schedule: Schedule, last: float | None, now: float) -> bool:
    return last is None or _key(_shortest(schedule), last) != _key(_shortest(schedule), now)


def expired(schedule: Schedule, snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Given the oldest first. Only periods that have a snapshot count, so neither an outage nor the clock costs any."""
    scheduled, kept = [each for each in snapshots if each.is_scheduled], set()
    for name, period in _PERIODS.items():
        first_by_key: dict[Hashable, Snapshot] = {}
        for snapshot in scheduled:
            first_by_key.setdefault(_key(period, snapshot.time), snapshot)
        kept.update(list(reversed(first_by_key.values()))[: getattr(schedule, name)])
    return [each for each in scheduled[:-1] if each not in kept]
