"""The metadata pool's threads for Python, kept apart so that the native ones never wait for the GIL."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from fusionpy._native.vfs.credentials import isolate_umask

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Workers:
    """Each job belongs to a parked request, so the request pools bound the queue."""

    def __init__(self, size: int) -> None:
        self._executor = ThreadPoolExecutor(size, "vfs-changes", isolate_umask)
        self.unfinished = 0

    async def run(self, job: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        self.unfinished += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)
        finally:
            self.unfinished -= 1

    def close(self) -> None:
        """Waits."""
        self._executor.shutdown()
