"""An application for `Guest.start_call` that any change done twice, or not at all, would end with an error.

Only the standard library may be imported.
"""

import concurrent.futures
import json
import os
import sys
import threading
from pathlib import Path


def _save(directory: str, number: int) -> None:
    """As a training job saves a checkpoint, and drops the one before."""
    os.mkdir(f"{directory}/{number}")
    with open(f"{directory}/draft", "xb", 0) as file:
        file.write(b"%d" % number)
        os.fsync(file.fileno())
    os.link(f"{directory}/draft", f"{directory}/{number}/state")
    os.rename(f"{directory}/draft", f"{directory}/latest")
    if number:
        os.remove(f"{directory}/{number - 1}/state")
        os.rmdir(f"{directory}/{number - 1}")


def keep_saving(directories: list[str]) -> list[int]:
    """Until its input ends. It returns how many it has saved in each, and prints that for every line of input."""
    counts, stop = [0] * len(directories), threading.Event()

    def repeat(index):
        while not stop.is_set():
            _save(directories[index], counts[index])
            counts[index] += 1

    with concurrent.futures.ThreadPoolExecutor(len(directories)) as threads:
        loops = [threads.submit(repeat, index) for index in range(len(directories))]
        while sys.stdin.readline() and not any(loop.done() for loop in loops):
            print(json.dumps(counts))
        stop.set()
    for loop in loops:
        loop.result()
    return counts


def check_saved(directory: Path, count: int) -> None:
    last = str(count - 1)
    found = {str(path.relative_to(directory)): path.is_file() and path.read_text() for path in directory.rglob("*")}
    assert found == {last: False, f"{last}/state": last, "latest": last}, found
