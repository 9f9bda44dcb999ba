"""The usage history's bounds and its format."""

import contextlib
import math
import shutil
import sqlite3
from pathlib import Path

from fusionpy.usage import history
from fusionpy.usage.history import DAY, HOUR, OTHER, Batch, Entry, Source

START = 20_000 * DAY


def entry(uid, read=1):
    return Entry(Source(uid, "192.0.2.1", "/srv"), f"user{uid}", "host", [1, read, 2, 3])


def read_by_uid(directory, since=-math.inf, until=math.inf, unsaved=()):
    return {each.source.uid: each.figures[1] for each in history.read(directory, since, until, unsaved)[0]}


def test_a_batch_counts_once_however_often_it_is_stored_or_offered(tmp_path):
    first, second = Batch("a", 1, [(START, entry(1))], {}), Batch("a", 2, [(START, entry(2))], {})
    history.store(tmp_path, first)
    history.store(tmp_path, first)
    assert history.read(tmp_path, 0, math.inf, [first, second])[0] == [entry(1), entry(2)]
    history.store(tmp_path, first._replace(run="b"))
    assert read_by_uid(tmp_path) == {1: 2}


def test_a_crowded_hour_keeps_its_busiest_and_its_total(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_ROWS_IN_PERIOD", 2)
    history.store(tmp_path, Batch("a", 1, [(START, entry(uid, 10**uid)) for uid in range(4)], {}))
    history.store(tmp_path, Batch("a", 2, [(START, entry(3, 1000)), (START, entry(4, 50))], {}))
    assert read_by_uid(tmp_path) == {3: 2000, 2: 100, OTHER.uid: 61}


def test_old_hours_become_days_and_old_days_totals(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_HOURLY_ROWS", 100)
    monkeypatch.setattr(history, "MOST_DAILY_ROWS", 10)
    entries = [(START + hour * HOUR, entry(uid)) for hour in range(10 * 24) for uid in (1, 2)]
    history.store(tmp_path, Batch("a", 1, entries, {}))
    history.shrink(tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / history.NAME)) as database:
        assert dict(database.execute("SELECT seconds, count(*) FROM usage GROUP BY 1")) == {HOUR: 96, DAY: 13}
    assert read_by_uid(tmp_path) == {1: 7 * 24, 2: 7 * 24, OTHER.uid: 3 * 48}
    # Reports that meet at any time count each period once.
    for middle in (START + 5 * DAY + 1234, START + 9 * DAY + 1234):
        parts = read_by_uid(tmp_path, until=middle), read_by_uid(tmp_path, since=middle)
        assert sum(part[1] for part in parts) == 7 * 24


def test_the_largest_sums_stay_integers(tmp_path):
    for serial in (1, 2, 3):
        history.store(tmp_path, Batch("a", serial, [(START, entry(1, 2**62 - 1))], {}))
    assert read_by_uid(tmp_path) == {1: 2**62 - 1}


def test_format_1_is_read(tmp_path):
    shutil.copy(Path(__file__).with_name("data") / "usage-format-1.db", tmp_path / history.NAME)
    assert history.read(tmp_path, 0, math.inf, []) == ([entry(1, 5)], {"/srv": True})
