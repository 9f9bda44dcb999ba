import time
from datetime import UTC, datetime

import pytest

from fusionpy.config.snapshots import Schedule
from fusionpy.errors import StartupError
from fusionpy.snapshots import naming, schedule
from fusionpy.snapshots.keeper import Progress
from fusionpy.snapshots.store import Snapshot

HOUR = 3600
# A Monday.
START = datetime(2026, 10, 5, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def follow(kept, moments, snapshots=()):
    snapshots = list(snapshots)
    for now in moments:
        if schedule.is_due(kept, snapshots[-1].time if snapshots else None, now):
            name = naming.name_for(now, {each.name for each in snapshots})
            snapshots.append(Snapshot(len(snapshots), name, now, True, 0, 0, 0))
            snapshots = [each for each in snapshots if each not in schedule.expired(kept, snapshots)]
    return snapshots


def names(snapshots):
    return [each.name for each in snapshots]


def test_the_first_of_each_period_is_kept():
    moments = range(int(START), int(START) + 16 * 24 * HOUR, HOUR // 2)
    assert names(follow(Schedule(hourly=3, daily=3, weekly=2), moments)) == [
        *("2026-10-12_0000", "2026-10-19_0000", "2026-10-20_0000"),
        *("2026-10-20_2300", "2026-10-21_0000", "2026-10-21_0100"),
    ]


def test_hour_that_repeats_in_autumn_gets_two():
    night = datetime(2026, 10, 25, tzinfo=UTC).timestamp()
    assert names(follow(Schedule(hourly=9), [night, night + HOUR])) == ["2026-10-25_0200", "2026-10-25_0200.2"]


@pytest.mark.parametrize("jump", [-1000, 1000])
def test_clock_that_jumps_costs_one_snapshot(jump):
    before = follow(Schedule(hourly=5), [START + hour * HOUR for hour in range(5)])
    after = follow(Schedule(hourly=5), [START + jump * 24 * HOUR], before)
    assert (after[:4], len(after)) == (before[1:], 5)


def test_snapshot_that_is_not_done_by_the_next_one_is_missed():
    progress = Progress(due_since=100)
    assert progress.trouble(Schedule(hourly=1, daily=1), 100 + HOUR) is None
    assert progress.trouble(Schedule(hourly=1, daily=1), 101 + HOUR) == "it was not done when the next was due"


@pytest.mark.parametrize(
    ("counts", "text"), [({}, "keeps none"), ({"daily": -1}, "from 0 to 300"), ({"daily": True}, "True")]
)
def test_schedule_that_makes_no_sense_is_refused(counts, text):
    with pytest.raises(StartupError, match=text):
        Schedule(**counts)
