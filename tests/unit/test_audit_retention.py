"""Which of the audit log's files go, and that what is left verifies."""

import contextlib
import errno
import itertools
import os
import shutil
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.audit import having, log_files, read_log, write_log

from fusionpy.audit import directory, retention
from fusionpy.audit.journal import Journal
from fusionpy.audit.reading import lines_in
from fusionpy.audit.records import Anchor, Record
from fusionpy.audit.verifying import Verifier
from fusionpy.config.audit import Audit
from fusionpy.errors import StartupError

FIXTURE = Path(__file__).parents[1] / "data/audit-format-1"
MONTH = Audit(retention="30d")
TODAY = datetime(2030, 1, 31, tzinfo=UTC)


class Clock:
    def __init__(self):
        self.date, self.uptime = TODAY, 0.0

    def run_for(self, days):
        self.date += timedelta(days)
        self.uptime += days * 86400


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(retention, "datetime", SimpleNamespace(now=lambda zone: clock.date))
    monkeypatch.setattr(retention, "time", SimpleNamespace(monotonic=lambda: clock.uptime))
    return clock


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def write_days(log, *ages):
    """A file of two records for each age, in days."""
    for age in ages:
        pair = [Record(time=TODAY - timedelta(age), event=event, reason="x" * 400) for event in ("start", "stop")]
        write_log(log, pair, rotate_size=1000)


@contextlib.contextmanager
def running(log):
    """Gives a function that lets retention do all that is due."""
    claimed = directory.claim(str(log))
    journal = Journal(claimed, 1 << 20)
    keeper = retention.Retention(claimed, journal)

    def settle(settings=MONTH, needed_from=None):
        for _ in range(4):
            keeper.advance(settings, {"/srv": "all"}, needed_from or journal.end.number)
            while keeper._thread.backlog or (keeper._finding and not keeper._finding.done()):
                time.sleep(0.001)
        return directory.numbers_in(claimed)

    settle.journal = journal
    try:
        yield settle
    finally:
        keeper.close()
        journal.close()
        os.close(claimed)


def verdict(log, *anchors, lines=None):
    verifier = Verifier(anchors)
    verifier.check(lines or lines_in(str(log)))
    return verifier.conclude(is_being_written=True)


def test_by_default_nothing_goes(log, clock):
    write_days(log, 9000, 8000)
    with running(log) as settle:
        clock.run_for(9000)
        assert settle(Audit()) == [1, 2]
    assert sorted(log.iterdir()) == log_files(log)


def test_files_go_as_they_come_of_age_across_restarts(log, clock):
    write_days(log, 50, 31, 29, 10, 0)
    with running(log) as settle:
        assert settle() == [3, 4, 5]
        clock.run_for(2)
        assert settle() == [4, 5, 6]
    clock.uptime = 0
    with running(log) as settle:
        assert settle() == [4, 5, 6]
        clock.run_for(19)
        assert settle() == [5, 6, 7]
    found = verdict(log)
    assert (found.faults, found.removed_through.sequence) == ([], 8)


def test_a_quiet_log_loses_its_one_old_file(log):
    write_days(log, 31)
    with running(log) as settle:
        assert settle() == [2]
    assert [(record["event"], record["audited"]) for record in read_log(log)] == [("prune", {"/srv": "all"})]
    assert verdict(log).faults == []


def test_what_a_checkpoint_needs_stays(log):
    write_days(log, 50, 50, 50)
    with running(log) as settle:
        assert settle(needed_from=2) == [2, 3, 4]


@pytest.mark.parametrize("years", [10, -10])
def test_a_clock_that_jumps_neither_empties_the_log_nor_stops_retention(log, clock, years):
    write_days(log, 20, 10, 0)
    with running(log) as settle:
        settle(Audit())
        clock.date += timedelta(365 * years)
        clock.run_for(0.01)
        assert settle()[:3] == [1, 2, 3]
    with running(log) as settle:
        assert settle()[:3] == [1, 2, 3]
        clock.run_for(31)
        assert settle() == [4]


def test_ages_that_cannot_be_read_start_again(log, clock):
    write_days(log, 50, 0)
    (log / "file-ages").write_text("{")
    with running(log) as settle:
        assert settle() == [1, 2]


def test_size_keeps_the_newest(log):
    write_log(log, [Record(time=TODAY, event="stop", reason="x" * 300_000) for _ in range(7)], rotate_size=1000)
    with running(log) as settle:
        assert settle(Audit(retention="30d", retention_size="1MiB")) == [4, 5, 6, 7, 8]
    assert (read_log(log)[-1]["reason"], verdict(log).faults) == ("size", [])


def test_a_cut_start_is_not_taken_for_retention(log):
    write_days(log, 50, 40, 20, 10, 0)
    with running(log) as settle:
        settle()
    first = log_files(log)[0]
    first.write_bytes(first.read_bytes().splitlines(keepends=True)[1])
    assert "begins at record 6, and the server did not remove" in verdict(log).faults[0]
    first.unlink()
    with running(log) as settle:
        settle()
    assert "begins at record 7, and the server did not remove" in verdict(log).faults[0]


def test_whatever_a_crash_leaves_of_a_removal_verifies(log, tmp_path, monkeypatch):
    """A power cut may keep any of the unlinks. The files include torn lines, whose length a later record gives."""
    log.mkdir(0o700)
    (log / "audit-00000001.jsonl").write_bytes(b'{"for')
    for age in (50, 40, 0):
        write_log(log, [Record(time=TODAY - timedelta(age), event="start", torn_bytes=5)])
        if age:
            log_files(log)[-1].write_bytes(log_files(log)[-1].read_bytes() + b'{"for')
    contents, unlink, were_stable = {file: file.read_bytes() for file in log_files(log)[:3]}, os.unlink, []
    with running(log) as settle, monkeypatch.context() as patch:

        def watched(name, **options):
            were_stable.append(settle.journal.stable_head.sequence)
            unlink(name, **options)

        patch.setattr(os, "unlink", watched)
        assert settle() == [4]
    assert were_stable == [4, 4, 4]
    for left in itertools.product((True, False), repeat=3):
        crashed = shutil.copytree(log, tmp_path / str(left))
        for file in itertools.compress(contents, left):
            (crashed / file.name).write_bytes(contents[file])
        assert verdict(crashed).faults == []


def test_nothing_goes_until_its_record_is_stable(log, clock, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "failed")

    write_days(log, 50, 0)
    with running(log) as settle:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fdatasync", fail)
            assert settle() == [1, 2]
        clock.run_for(0.01)
        assert settle() == [2]
    assert verdict(log).faults == []


def test_a_reader_that_retention_overtakes_finds_no_fault(log):
    write_days(log, 50, 50, 50, 50)
    lines = lines_in(str(log))
    first = next(lines)
    with running(log) as settle:
        assert settle() == [5]
    found = verdict(log, lines=itertools.chain([first], lines))
    assert (found.faults, found.records) == ([], 4)


def test_an_anchor_among_the_removed_records_proves_nothing(log):
    write_days(log, 50, 0)
    anchors = [Anchor(record["sequence"], record["hash"]) for record in read_log(log)]
    with running(log) as settle:
        settle()
    assert "among the removed records" in verdict(log, anchors[0]).gaps[0]
    for held in anchors[1:]:
        found = verdict(log, anchors[0], held)
        assert (found.faults, found.gaps) == ([], [])
    assert "was rewritten" in verdict(log, Anchor(3, "1" * 64)).faults[0]


def test_a_log_of_the_first_release_is_continued_and_removed_whole(log, clock):
    shutil.copytree(FIXTURE, log).chmod(0o700)
    with running(log) as settle:
        settle.journal.append(deque([Record(time=TODAY, event="start")]))
        assert settle() == [4, 5]
        assert verdict(log).faults == []
        clock.run_for(31)
        assert settle() == [5, 6]
    assert having(read_log(log), event="prune") == read_log(log)
    found = verdict(log)
    assert (found.faults, found.removed_through.sequence) == ([], 46)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"retention": 90}, "90 has no unit"),
        ({"retention": "6m"}, "less than a day"),
        ({"retention": "1y"}, 'as in "180d"'),
        ({"retention_size": 20}, "as in 20MiB"),
    ],
)
def test_settings_that_would_empty_the_log_are_refused(settings, cause):
    with pytest.raises(StartupError, match=cause):
        Audit(**settings)
