"""`fusionpy audit`, on a stored log in format 1."""

import json
import os
import shutil
import tracemalloc
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.audit import log_files, read_log, run_audit, write_log

from fusionpy.audit.records import Record, text_of
from fusionpy.audit.summing import sum_up
from fusionpy.cli.audit import audit

FIXTURE = Path(__file__).parents[1] / "data/audit-format-1"
HEAD = "45:c25134c2d72ff6c81374d63ff79939d247ca1199144e7e30c6d3027dc25bb2e4"
ODD_NAME = b"/srv/lab/odd\n\x1b[2J\xff name"
AFTER_THE_GAPS = "2027-01-01"


def run(*options, directory=FIXTURE):
    """In this process, which is quicker. Returns the exit status and the output."""
    result = CliRunner().invoke(audit, ["--directory", directory, *options], standalone_mode=False)
    assert result.exception is None
    return result.return_value, result.output


def found(*options):
    status, output = run("--json", *options)
    assert status == 0
    return [json.loads(line)["sequence"] for line in output.splitlines()]


@pytest.fixture
def log(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "log")


@pytest.mark.parametrize(
    ("options", "sequences"),
    [
        ([], range(1, 46)),
        (["--path", "/srv/lab/scans/"], [*range(2, 13), 15, 16, 18, 20]),
        (["--path", "/srv/lab/scans-2"], [18, 19]),
        (["--path", "/srv/lab/archive/17.dcm"], [20]),
        (["--path", "/srv/lab/untouched"], []),
        (["--path", os.fsdecode(ODD_NAME)], [13, 14, 15, 17]),
        (["--path", "/", "--user", "51002"], [6]),
        (["--file-id", "1048705", "--event", "copy", "--event", "remove"], [15, 19]),
        (["--user", "root"], [21, 22]),
        (["--user", "nobody"], [21, 22]),
        (["--user", "daemon"], []),
        (["--user", "4242"], []),
        (["--client", "127.0.0.0/8", "--user", "root"], [21, 22]),
        (["--until", "2026-12-25T18:21:29.4+01:00"], [1, 2]),
        (["--since", "2026-12-25T17:21:29.4Z", "--until", "2026-12-25T17:21:29.4064Z", "--event", "open"], [4]),
        (["--since", "9999 days", "--event", "lost"], [44]),
    ],
)
def test_search(options, sequences):
    assert found(*options) == list(sequences)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--user", "nobdy"], "--user: neither the name service nor any record knows 'nobdy'; did you mean nobody?"),
        (["--user", "@students"], "give one user's name, uid or principal"),
        (["--client", "ws7"], "--client: no record knows 'ws7'; give the client's address or network"),
        (["--path", "/srv/la"], "--path: the log shows no audit of /srv/la;"),
        (["--path", "/lab/scans"], "(audited: /srv/lab"),
    ],
)
def test_a_search_that_could_find_nothing_fails(refusal, options, cause):
    assert cause in refusal("audit", "--directory", FIXTURE, *options)


def test_a_user_who_has_left_is_known_by_the_records(log):
    for file in log_files(log):
        file.write_bytes(file.read_bytes().replace(b'"user":"nobody"', b'"user":"has-left"'))
    assert run("--user", "has-left", "--event", "copy", directory=log) == (0, "")


def write_starts(directory, *levels):
    lines = (
        {"format": 1, "time": f"2030-01-0{day}T12:00:00Z", "event": "start", "audited": audited}
        for day, audited in enumerate(levels, 1)
    )
    (directory / "audit-00000001.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def test_an_unaudited_export_inside_an_audited_one(refusal, tmp_path):
    write_starts(tmp_path, {"/a": "all", "/a/b": "off"})
    assert run("--path", "/a/c", directory=tmp_path) == (0, "")
    assert "no audit of /a/b/c" in refusal("audit", "--directory", tmp_path, "--path", "/a/b/c")


def test_a_search_says_since_when_its_path_is_not_audited(tmp_path):
    write_starts(tmp_path, {"/a": "all", "/b": "all"}, {"/a": "off", "/b": "all"}, {"/b": "all"})
    status, output = run("--path", "/a", directory=tmp_path)
    assert (status, "has not been audited since 2030-01-02" in output) == (0, True)


def test_a_log_whose_start_was_archived_knows_its_exports(log):
    file = log_files(log)[0]
    for each in log_files(log)[1:]:
        each.unlink()
    file.write_bytes(b"".join(line for line in file.read_bytes().splitlines(True) if b'"audited"' not in line))
    assert run("--path", "/srv/lab/untouched", directory=log) == (0, "")


def test_json_is_the_stored_lines():
    assert [json.loads(line) for line in run("--json")[1].splitlines()] == read_log(FIXTURE)


def test_text_has_one_safe_line_for_a_record_in_local_time():
    result = run_audit(FIXTURE, "--path", ODD_NAME, "--event", "close", env=os.environ | {"TZ": "CET-1"})
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == (
        r'2026-12-25T18:21:30+01:00 close 51001 127.0.0.1 OK "/srv/lab/odd\x0a\x1b[2J\xff name"'
        " flavor=sys file_id=133 bytes_read=0 bytes_written=4096\n"
    )


def test_text_is_safe_even_from_a_log_that_was_edited(log):
    file = log_files(log)[0]
    file.write_bytes(file.read_bytes().replace(b"17.dcm", rb"\u001b[2J\n\u202e") + b"junk\n")
    status, output = run(directory=log)
    assert (status, output.count("\n"), output.replace("\n", "").isprintable()) == (3, 46, True)
    assert "1 damaged lines were skipped" in output


def test_a_search_by_path_tells_of_records_that_have_none(log):
    file = log_files(log)[0]
    file.write_bytes(file.read_bytes().replace(b'"path":"/srv/lab/scans/17.dcm",', b"", 2))
    assert "2 more records have no known path" in run("--path", "/srv/lab/scans", directory=log)[1]


def test_verify_tells_intact_from_incomplete_from_broken(log):
    intact = f"The log is intact: 45 records, head {HEAD}\n"
    assert run("--verify", "--since", AFTER_THE_GAPS, "--anchor", HEAD) == (0, intact)
    status, output = run("--verify", "--json")
    verdict = json.loads(output)
    assert (status, verdict["state"], verdict["head"], len(verdict["gaps"])) == (4, "incomplete", HEAD, 2)
    file = log_files(log)[0]
    file.write_bytes(file.read_bytes().replace(b'"bytes_read":100', b'"bytes_read":0'))
    result = run_audit(log, "--verify")
    assert result.returncode == 3
    assert result.stdout.startswith("Fault: audit-00000001.jsonl, line 6: record 6 does not match its hash\n")


NOON = datetime(2030, 1, 31, 12).astimezone()
WS7 = {"address": "192.0.2.7", "client": "00000001000000a7", "client_host": "WS7.lab.example"}
WS8 = {"address": "2001:db8::8", "client": "00000001000000a8", "client_host": "ws8"}
NAMELESS = {"address": "192.0.2.9", "client": "00000001000000a9"}


def deed(path, event="remove", second=0, **fields):
    fields = {"uid": 51001, "user": "ada", "result": "OK", "export": "/srv"} | fields
    return Record(time=NOON + timedelta(seconds=second), event=event, path=path, **fields)


@pytest.fixture
def three_clients(tmp_path):
    write_log(tmp_path, [deed("/srv/a", **client) for client in (WS7, WS8, NAMELESS)])
    return tmp_path


@pytest.mark.parametrize(
    ("client", "sequences"),
    [
        *((each, [1]) for each in ("192.0.2.7", "::ffff:192.0.2.7", "ws7", " ws7.LAB.example. ", "00000001000000A7")),
        *((each, [2]) for each in ("2001:DB8:0::8", "2001:db8::/64", "ws8.lab.example")),
        ("192.0.2.0/24", [1, 3]),
    ],
)
def test_search_by_client(three_clients, client, sequences):
    assert found("--directory", three_clients, "--client", client) == sequences


def test_a_search_by_client_tells_what_it_cannot_find(three_clients, refusal):
    assert "did you mean ws7?" in refusal("audit", "--directory", three_clients, "--client", "wss7")
    assert run("--client", "ws7", "--event", "copy", directory=three_clients) == (0, "")
    assert "no record at all is from 192.0.2.70" in run("--client", "192.0.2.70", directory=three_clients)[1]
    write_log(three_clients, [deed("/srv/b", address=WS7["address"])])
    assert "records from 192.0.2.7 have no client's name" in run("--client", "ws7", directory=three_clients)[1]


def test_a_summary_keeps_apart_users_and_clients_that_work_at_once(tmp_path):
    workers = {"thesis": WS7, "other": WS7 | {"uid": 51002, "user": None}, "thesis-2": WS8}
    paths = [*(f"/{number % 3}/{number}" for number in range(960)), "/0", "/1", "/2", ""]
    write_log(tmp_path, [deed(f"/srv/{top}{path}", **who) for path in paths for top, who in workers.items()])
    all_of = "removed 960 files and 4 directories under"
    assert run("--summary", directory=tmp_path)[1].splitlines() == [
        f"ada {all_of} /srv/thesis/ from WS7.lab.example (192.0.2.7) at 2030-01-31 12:00",
        f"51002 {all_of} /srv/other/ from WS7.lab.example (192.0.2.7) at 2030-01-31 12:00",
        f"ada {all_of} /srv/thesis-2/ from ws8 (2001:db8::8) at 2030-01-31 12:00",
    ]
    summary = json.loads(
        run("--summary", "--json", "--client", "ws8", "--path", "/srv/thesis-2/1", directory=tmp_path)[1]
    )
    assert datetime.fromisoformat(summary.pop("first")) == datetime.fromisoformat(summary.pop("last")) == NOON
    counts = {"event": "remove", "count": 321, "directories": 1, "under": "/srv/thesis-2/1/"}
    assert summary == counts | WS8 | {"uid": 51001, "user": "ada", "result": "OK", "export": "/srv"}


def test_a_summary_keeps_apart_failures_unknown_paths_and_what_follows_a_pause(tmp_path):
    write_log(
        tmp_path,
        [
            deed("/srv/a/1", **NAMELESS),
            deed("/srv/a/full", operation="REMOVE", result="NOTEMPTY", **NAMELESS),
            deed("/srv/b", "denied", operation="OPEN", result="ACCESS", count=7, **NAMELESS),
            deed(None, **NAMELESS),
            deed("/srv/a/2", "io", bytes_read=1024, bytes_written=1, **NAMELESS),
            deed("/srv/a/2", "close", bytes_read=1024, bytes_written=2, **NAMELESS),
            deed("/srv/a/2", second=100, **NAMELESS),
            deed("/srv/c", second=300, **NAMELESS),
        ],
    )
    assert run("--summary", directory=tmp_path)[1].replace(" from 192.0.2.9 at 2030-01-31", ",").splitlines() == [
        "ada failed at REMOVE (NOTEMPTY) on /srv/a/full, 12:00",
        "ada was denied OPEN (ACCESS) on /srv/b 7 times, 12:00",
        "ada removed 1 file of unknown path in /srv, 12:00",
        "ada read 2KiB and wrote 3B in /srv/a/2, 12:00",
        "ada removed 2 files under /srv/a/, 12:00 to 12:01",
        "ada removed /srv/c, 12:05",
    ]


def test_a_summary_of_the_released_format_loses_no_event_or_byte():
    summaries = [json.loads(line) for line in run("--summary", "--json")[1].splitlines()]
    for field, default in (("count", 1), ("bytes_read", 0), ("bytes_written", 0)):
        totals = [sum(each.get(field, default) for each in rows) for rows in (summaries, read_log(FIXTURE))]
        assert totals[0] == totals[1] > 0
    assert len(run("--summary")[1].splitlines()) == len(summaries)


def test_a_summary_keeps_names_as_text(tmp_path):
    who = WS7 | {"client_host": "ws1 at noon\x1b[2J", "user": "root removed\n"}
    write_log(tmp_path, [deed(f"{text_of(ODD_NAME)}/{name}", **who) for name in "ab"])
    assert run("--summary", directory=tmp_path)[1] == (
        r'"root removed\n" removed 2 files under "/srv/lab/odd\x0a\x1b[2J\xff name/"'
        r' from "ws1 at noon\x1b[2J" (192.0.2.7) at 2030-01-31 12:00'
        "\n"
    )


@pytest.mark.parametrize("users", [1, 1_000_000])
def test_the_memory_of_a_summary_does_not_grow_with_the_log(users):
    def peak(count):
        tracemalloc.start()
        deeds = (deed(f"/srv/{number}/file", uid=number % users) for number in range(count))
        assert sum(summary.count for summary in sum_up(deeds)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30_000) < 1.5 * peak(6000)


def test_a_log_that_is_gone_fails_its_anchor(tmp_path):
    assert run("--verify", "--anchor", HEAD, directory=tmp_path)[0] == 3


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ([], 1, "there is no audit log in"),
        (["--since", "yesterday"], 2, "'yesterday' is not a time"),
        (["--since", "1d", "--until", "7d"], 2, "--since must be earlier than --until"),
        (["--verify", "--anchor", "45"], 2, "expected a record's number"),
        (["--verify", "--user", "alice"], 2, "--verify checks the whole log"),
        (["--verify", "--summary"], 2, "either --verify or --summary"),
        (["--client", "192.0.2.*"], 2, "write 192.0.2.0/24"),
    ],
)
def test_refusals(refusal, tmp_path, options, status, cause):
    assert cause in refusal("audit", "--directory", tmp_path, *options, status=status)
