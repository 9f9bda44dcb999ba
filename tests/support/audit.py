"""Reads an audit log as another program would: with nothing but a JSON parser."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fusionpy.audit import records as written
from fusionpy.audit.directory import claim
from fusionpy.audit.journal import Journal
from support.client.rpc import PATIENCE

Record = dict[str, Any]


def log_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("audit-*.jsonl"))


def read_log(directory: Path) -> list[Record]:
    lines = (line for file in log_files(directory) for line in file.read_bytes().splitlines(keepends=True))
    return [json.loads(line) for line in lines if line.endswith(b"\n")]


def write_log(directory: Path, records: Iterable[written.Record], rotate_size: int = 1 << 20) -> None:
    """For a log with times or users that no test could wait for."""
    claimed = claim(str(directory))
    journal = Journal(claimed, rotate_size)
    journal.append(deque(records))
    journal.close()
    os.close(claimed)


def having(records: list[Record], **fields: Any) -> list[Record]:
    """None stands for an absent field, and a Path for its text."""
    wanted = {name: str(value) if isinstance(value, Path) else value for name, value in fields.items()}
    return [record for record in records if all(record.get(name) == value for name, value in wanted.items())]


def wait_for_log(directory: Path, condition: Callable[[list[Record]], Any]) -> Any:
    """The condition's first true result."""
    deadline = time.monotonic() + PATIENCE / 3
    while not (result := condition(records := read_log(directory))):
        assert time.monotonic() < deadline, "gave up waiting, at\n" + "\n".join(map(json.dumps, records[-12:]))
        time.sleep(0.02)
    return result


def wait_for_record(directory: Path, **fields: Any) -> Record:
    return wait_for_log(directory, lambda records: having(records, **fields))[0]


def run_audit(directory: Path, *options: str | bytes | Path, **settings: Any) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "fusionpy", "audit", "--directory", directory, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False, **settings)
