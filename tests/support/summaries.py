"""The notes of what each client may hold, which a server keeps for the grace period after a crash."""

import shutil
import time
from pathlib import Path

from fusionpy.state import clean_shutdown, summaries
from support.client.rpc import PATIENCE
from support.server import ServerProcess


def directory_of(server: ServerProcess) -> Path:
    return Path(server.settings["state_dir"], summaries.NAME)


def noted_reaches(server: ServerProcess, boot_count: int = 1) -> list[int]:
    notes = (clean_shutdown.read_note(path, boot_count + 1) for path in directory_of(server).glob("*"))
    return sorted(reach for note in notes if note for reach in note.reaches.values())


def wait_until_idle(server: ServerProcess, clients: int = 1) -> None:
    """Until the notes of so many list exactly what they hold. Only for a server's first start."""
    deadline = time.monotonic() + PATIENCE
    while noted_reaches(server).count(0) < clients:
        assert time.monotonic() < deadline, noted_reaches(server)
        time.sleep(0.05)


def kill_without_notes(server: ServerProcess) -> None:
    """As if every client had only just taken its first state, however slow the test was."""
    server.kill()
    shutil.rmtree(directory_of(server), ignore_errors=True)
