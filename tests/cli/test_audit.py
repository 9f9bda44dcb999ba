"""`fusionpy audit`, on a stored log in format 1."""

import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.audit import log_files, read_log, run_audit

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
        (["--path", "/srv/la"], []),
        (["--path", os.fsdecode(ODD_NAME)], [13, 14, 15, 17]),
        (["--path", "/", "--user", "51002"], [6]),
        (["--file-id", "1048705", "--event", "copy", "--event", "remove"], [15, 19]),
        (["--user", "root"], [21, 22]),
        (["--user", "nobody"], [21, 22]),
        (["--user", "nobody-by-this-name"], []),
        (["--until", "2026-12-25T18:21:29.4+01:00"], [1, 2]),
        (["--since", "2026-12-25T17:21:29.4Z", "--until", "2026-12-25T17:21:29.4064Z", "--event", "open"], [4]),
        (["--since", "9999d", "--event", "lost"], [44]),
    ],
)
def test_search(options, sequences):
    assert found(*options) == list(sequences)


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


def test_a_log_that_is_gone_fails_its_anchor(tmp_path):
    assert run("--verify", "--anchor", HEAD, directory=tmp_path)[0] == 3


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ([], 1, "there is no audit log in"),
        (["--since", "yesterday"], 2, "'yesterday' is not a time"),
        (["--verify", "--anchor", "45"], 2, "expected a record's number"),
        (["--verify", "--user", "alice"], 2, "--verify checks the whole log"),
    ],
)
def test_refusals(refusal, tmp_path, options, status, cause):
    assert cause in refusal("audit", "--directory", tmp_path, *options, status=status)
