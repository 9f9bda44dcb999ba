"""Stops a server's thread at a chosen step of a change, through the preloaded steps.c."""

import mmap
import struct
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support.client.rpc import PATIENCE

# Before and after the pending entry, the change, the done entry and the sync.
STEPS = range(1, 9)
BEFORE_THE_CHANGE, AFTER_THE_CHANGE = 3, 4


class Steps:
    """Give the server `environment`. One thread makes all of an export's changes, so stop one for each at most."""

    def __init__(self, work: Path) -> None:
        library, file = work / "steps.so", work / "steps"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
        file.write_bytes(bytes(8))
        with file.open("r+b") as opened:
            self._shared = mmap.mmap(opened.fileno(), 0)
        self.environment = {"LD_PRELOAD": str(library), "STEPS": str(file)}

    def stop_at(self, step: int, begin: Callable[..., Any] = lambda: None, *arguments: Any) -> Any:
        """Call `begin`, and return its result once a thread has stopped."""
        stopped = self._stopped()
        struct.pack_into("i", self._shared, 0, step)
        result = begin(*arguments)
        deadline = time.monotonic() + PATIENCE
        while self._stopped() == stopped:
            assert time.monotonic() < deadline, f"no change got to step {step}"
            time.sleep(0.001)
        return result

    def _stopped(self) -> int:
        return struct.unpack_from("i", self._shared, 4)[0]
