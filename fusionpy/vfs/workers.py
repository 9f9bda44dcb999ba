"""The metadata pool's threads for Python, kept apart so that the native ones never wait for the GIL."""

import asyncio
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from fusionpy._native.vfs.credentials import isolate_umask
from fusionpy.errors import StartupError

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Workers:
    """Each job belongs to a parked request, so the request pools bound the queue."""

    def __init__(self, size: int) -> None:
        self._executor = ThreadPoolExecutor(size, "vfs-changes", isolate_umask)

    async def run(self, job: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)

    async def check(self) -> None:
        try:
            await self.run(int)
        except BrokenExecutor as error:
            raise StartupError(
                "cannot give threads a umask of their own; let the seccomp filter allow unshare(CLONE_FS)"
            ) from error

    def close(self) -> None:
        """Waits."""
        self._executor.shutdown()
