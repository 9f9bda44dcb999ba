"""The audit log's format, its files and its verification."""

import os
import random
import shutil
import threading
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.audit import log_files
from support.client.xdr import opaque, u32

from fusionpy._native.observe.audit import known_names
from fusionpy.audit import directory, records
from fusionpy.audit.details import DETAILS
from fusionpy.audit.journal import Journal
from fusionpy.audit.reading import Line, lines_in
from fusionpy.audit.records import NewerFormat, Record
from fusionpy.audit.searching import Query
from fusionpy.audit.users import UserNames
from fusionpy.audit.verifying import Verifier
from fusionpy.config import Config, Export
from fusionpy.config.audit import Audit
from fusionpy.errors import StartupError
from fusionpy.nfs4.table import TABLE
from fusionpy.server.preflight import check_paths
from fusionpy.xdr.constants import Op

FIXTURE = Path(__file__).parents[1] / "data/audit-format-1"


def record(event="create", **fields):
    return Record(time=datetime.now(UTC), event=event, **fields)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def run(log):
    """Appends what one run of a server would, and returns the head."""

    def run(*middle, stops=True):
        claimed = directory.claim(str(log))
        journal = Journal(claimed, 1000)
        first = record("start", torn_bytes=journal.torn_bytes or None)
        journal.append(deque([first, *middle, *[record("stop")] * stops]))
        journal.close()
        os.close(claimed)
        return journal.head

    return run


@pytest.fixture
def head(run):
    return run(*(record(path=f"/srv/{number}") for number in range(18)))


def verdict(log, *anchors):
    verifier = Verifier(anchors)
    verifier.check(lines_in(str(log)))
    return verifier.conclude(is_being_written=False)


def edit_lines(file, change):
    lines = file.read_bytes().splitlines(keepends=True)
    change(lines)
    file.write_bytes(b"".join(lines))


@given(st.binary() | st.text().map(str.encode) | st.text("\\x0af").map(str.encode))
def test_any_name_round_trips_as_printable_text(name):
    line, _ = records.seal(record(path=records.text_of(name)), records.ORIGIN)
    assert line[:-1].decode().isprintable()
    assert records.bytes_of(records.unseal(line)[0].path or "") == name


def test_an_untouched_log_is_intact(log, head):
    found = verdict(log, head)
    assert (found.records, found.head, found.faults, found.gaps) == (20, head, [], [])
    assert len(log_files(log)) > 3


def test_any_altered_byte_is_found(log, head):
    lines = list(lines_in(str(log)))
    for index in (0, 7, len(lines) - 1):
        file, number, text = lines[index]
        for position in range(len(text) - 1):
            altered = bytearray(text)
            altered[position] ^= 1 << random.randrange(8)
            verifier = Verifier([])
            verifier.check([*lines[:index], Line(file, number, bytes(altered)), *lines[index + 1 :]])
            (fault,) = verifier.conclude(False).faults
            assert fault.startswith(f"{file}, line {number}: ")


def reseal(lines):
    forged, _ = records.unseal(lines[1])
    forged.path = "/srv/other"
    lines[1], _ = records.seal(forged, records.Anchor(forged.sequence - 1, forged.previous))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda lines: lines.pop(1), "are missing"),
        (lambda lines: lines.pop(), "are missing"),
        (lambda lines: lines.insert(1, lines.pop(2)), "out of order"),
        (lambda lines: lines.insert(1, lines[1]), "out of order"),
        (lambda lines: lines.insert(1, b"\n"), "not a record"),
        (lambda lines: lines.append(lines.pop()[:-20]), "cut short"),
        (lambda lines: lines.append(b"unfinished"), "cut short"),
        (lambda lines: lines.clear(), "are missing"),
        (reseal, "does not follow"),
    ],
)
def test_changes_to_records_are_found(log, head, change, fault):
    edit_lines(log_files(log)[1], change)
    assert fault in "\n".join(verdict(log).faults)


def test_removed_and_reordered_files_are_found(log, head):
    first, second, third = log_files(log)[:3]
    second.rename(log / "aside")
    assert "are missing" in verdict(log).faults[0]
    third.rename(second)
    (log / "aside").rename(third)
    assert "out of order" in verdict(log).faults[1]
    first.unlink()
    assert "the log begins at record" in verdict(log).faults[0]


def test_archived_files_need_their_head_as_an_anchor(log, head, tmp_path):
    archive = tmp_path / "archive"
    archive.mkdir()
    for file in log_files(log)[:2]:
        shutil.move(file, archive)
    assert verdict(log).faults
    assert verdict(log, verdict(archive).head, head).faults == []


def test_a_cut_end_is_a_gap_and_with_an_anchor_a_fault(log, head):
    log_files(log)[-1].unlink()
    assert (verdict(log).faults, len(verdict(log).gaps)) == ([], 1)
    assert "its end was cut off" in verdict(log, head).faults[0]


def test_only_an_anchor_shows_a_log_that_was_written_anew(log, head, run):
    shutil.rmtree(log)
    run(*(record() for _ in range(30)))
    assert verdict(log).faults == []
    assert "it was rewritten" in verdict(log, head).faults[0]


@pytest.mark.parametrize("torn", [b'{"form', bytes(200_000)], ids=["begun", "zeros"])
def test_torn_lines_stay_and_are_accounted_for(log, run, torn):
    run(stops=False)
    with log_files(log)[-1].open("ab") as file:
        file.write(torn)
    (log / directory.name_of(2)).write_bytes(torn)
    assert "the last line is torn" in verdict(log).gaps[0]
    assert run().sequence == 3
    assert verdict(log).faults == []
    (log / directory.name_of(2)).write_bytes(b"")
    assert verdict(log).faults


def test_a_restart_does_not_hide_a_damaged_last_record(log, head, run):
    edit_lines(log_files(log)[-1], lambda lines: lines.append(lines.pop().replace(b"stop", b"open")))
    run()
    assert "does not match its hash" in verdict(log).faults[0]


def test_a_failed_sync_is_made_good_by_writing_again(log, run, monkeypatch):
    run()
    claimed = directory.claim(str(log))
    journal, pending = Journal(claimed, 1 << 20), deque([record(), record("stop")])
    stable = journal.stable_head
    journal.append(pending)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", lambda descriptor: os.close(-1))
        with pytest.raises(OSError, match="Bad file"):
            journal.sync()
        with pytest.raises(OSError, match="Bad file"):
            journal.append(deque([record()]))
    # Their replies have left, so the records stay. But the kernel may drop pages that it could not write.
    assert (verdict(log).records, journal.stable_head) == (4, stable)
    with log_files(log)[-1].open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(bytes(100))
    journal.sync()
    assert journal.stable_head == journal.head
    journal.close()
    os.close(claimed)
    assert (verdict(log).records, verdict(log).faults) == (4, [])


def test_a_newer_format_is_neither_continued_nor_called_broken(log, run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(records, "FORMAT", 2)
        run()
    with pytest.raises(NewerFormat):
        verdict(log)
    with pytest.raises(NewerFormat):
        run()


def test_a_log_in_format_1_is_read_and_continued(log, run):
    shutil.copytree(FIXTURE, log)
    log.chmod(0o700)
    before = verdict(log)
    assert before.faults == []
    assert {records.parse(line.text).event for line in lines_in(str(log)) if line.is_whole} == set(records.EVENTS) - {
        "reload",
        "prune",
    }
    run()
    assert verdict(log, before.head).faults == []


def test_the_directory_is_private_and_has_one_writer(log):
    held = directory.claim(str(log))
    assert directory.has_writer(str(log))
    with pytest.raises(StartupError, match="is in use"):
        directory.claim(str(log))
    os.close(held)
    assert not directory.has_writer(str(log))
    log.chmod(0o750)
    with pytest.raises(StartupError, match="is not private"):
        directory.claim(str(log))
    (log / "file").touch()
    with pytest.raises(StartupError, match="Not a directory"):
        directory.claim(str(log / "file"))


def test_the_directory_may_not_lie_in_any_export(volume, new_directory, tmp_path):
    audited, other = new_directory(volume), new_directory(volume)
    (tmp_path / "link").symlink_to(other)
    settings = Audit(str(tmp_path / "link/new/log"))
    with pytest.raises(StartupError, match=f"the audit directory .* is inside the export {other}"):
        check_paths(Config((Export(str(audited), audit="changes"), Export(str(other))), audit=settings))
    check_paths(Config((Export(str(other)),), audit=settings))


@pytest.mark.parametrize(
    "setting",
    [{"directory": "log"}, {"rotate_size": "1"}, {"queue_size": "lots"}, {"on_failure": "drop"}, {"known_names": 0}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(StartupError, match=rf"^audit\.{next(iter(setting))}: "):
        Audit(**setting)


def test_the_memory_of_names_is_bounded_and_keeps_the_latest():
    entries = [opaque(u32(number)) + opaque(opaque(b"directory") + opaque(b"name")) for number in range(5000)]
    known_names.start(1000)
    try:
        known_names.load(b"".join(entries) + b"damaged")
        kept = b"".join(known_names.dump())
    finally:
        known_names.stop()
    assert len(kept) == 1000 * len(entries[0])
    assert (entries[0] in kept, entries[-1] in kept) == (False, True)


def test_every_operation_that_changes_files_is_described():
    assert {op for op, row in TABLE.items() if row.changes_files} - DETAILS.keys() == {Op.WRITE}


def test_a_search_for_a_user_finds_its_principal_only_where_that_was_not_mapped():
    query = Query(user_name=b"alice")
    assert query.matches_but_for_path(record(principal="alice@LAB.TEST"))
    assert not query.matches_but_for_path(record(principal="alice@OTHER.TEST", uid=65534))


def test_a_dead_directory_costs_only_the_names():
    revived = threading.Event()
    names = UserNames(lambda uid: "root" if uid == 0 or revived.wait() else None, lambda: None)
    try:
        unnamed = [record(uid=uid) for uid in range(1, 2000)]
        assert 1 in names.add_to(unnamed)
        assert {each.user for each in unnamed} == {None}
    finally:
        revived.set()
        names.close()
