"""An application for `Guest.start_call` that must not notice a failover. Only the standard library may be imported."""

import concurrent.futures
import fcntl
import json
import os
import sys
import threading
import time
from pathlib import Path

RECORD_SIZE = 48 << 10
_REST_SECONDS = 0.05


def record(number: int) -> bytes:
    return b"%015d\n" % number * (RECORD_SIZE // 16)


def _append(journal: int, number: int) -> None:
    assert os.pwrite(journal, record(number), number * RECORD_SIZE) == RECORD_SIZE
    os.fsync(journal)


def _publish(directory: str, number: int) -> None:
    with open(f"{directory}/new", "wb", 0) as file:
        file.write(b"%d" % number)
        os.fsync(file.fileno())
    os.rename(f"{directory}/new", f"{directory}/{number}")


def keep_writing(directory: str) -> dict[str, list[float]]:
    """Appends records to a locked file and, beside that, makes new files, until its input ends.

    It returns when each was acknowledged, and prints that for every line of input. Any error ends it.
    """
    journal = os.open(f"{directory}/journal", os.O_RDWR)
    fcntl.lockf(journal, fcntl.LOCK_EX)
    acknowledged = {"records": [], "files": []}
    stop = threading.Event()

    def repeat(step, target, times):
        while not stop.wait(_REST_SECONDS):
            step(target, len(times))
            times.append(round(time.monotonic(), 3))

    with concurrent.futures.ThreadPoolExecutor() as threads:
        loops = [
            threads.submit(repeat, _append, journal, acknowledged["records"]),
            threads.submit(repeat, _publish, directory, acknowledged["files"]),
        ]
        print("locked")
        while sys.stdin.readline() and not any(loop.done() for loop in loops):
            print(json.dumps(acknowledged))
        stop.set()
    for loop in loops:
        loop.result()
    os.close(journal)
    return acknowledged


def find_losses(directory: str, records: int, files: int) -> list[str]:
    """Where the directory differs from what `keep_writing` was told."""
    with open(f"{directory}/journal", "rb") as journal:
        losses = [f"record {number}" for number in range(records) if journal.read(RECORD_SIZE) != record(number)]
    found = {path.name: path.read_text() for path in Path(directory).iterdir() if path.name != "journal"}
    expected = {str(number): str(number) for number in range(files)}
    return losses + [f"file {name}" for name, _ in found.items() ^ expected.items()]
