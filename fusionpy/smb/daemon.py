"""One of Samba's daemons, with all the processes that it starts."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterable

import psutil

from fusionpy.blocking import for_loop, start_thread
from fusionpy.errors import StartupError, printable
from fusionpy.logs import throttled_logger
from fusionpy.smb import programs
from fusionpy.smb.auditing import Auditor

logger = throttled_logger(__name__)

OPTIONS = ("--foreground", "--no-process-group", "--debug-stdout")
_START_SECONDS = 120
_STOP_SECONDS = 5
_POLL_SECONDS = 0.02
_BANNER = re.compile(r"\w+ version \S+ started\.|Copyright Andrew Tridgell.*|")


class Daemon:
    """It has a session of its own, and ends when its input does, so it cannot outlive the server."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], auditor: Auditor | None) -> None:
        self.name = name
        self._process, self._auditor = process, auditor
        self._last_line = ""
        self._output_read = for_loop(start_thread(name, self._read_output))
        # Not reaped, so that no other process can get the id of its session.
        self.ended = for_loop(start_thread(name, lambda: os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)))

    @classmethod
    async def start(
        cls, name: str, command: list[str], is_ready: Callable[[int], bool], auditor: Auditor | None = None
    ) -> "Daemon":
        """`is_ready` takes its process id, and may block. An `auditor` gets its output first. Raises StartupError."""
        output = auditor.descriptor if auditor else subprocess.PIPE
        try:
            daemon = cls(name, await for_loop(start_thread(name, lambda: _spawn(command, output))), auditor)
        except OSError as error:
            raise StartupError(f"smb: cannot start {name}: {error.strerror}") from None
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not await asyncio.to_thread(is_ready, daemon._process.pid):
                if daemon.ended.done() or time.monotonic() > deadline:
                    await daemon.stop()
                    raise StartupError(f"smb: {name} did not start: {daemon._last_line or 'it gave no reason'}")
                await asyncio.sleep(_POLL_SECONDS)
        except asyncio.CancelledError:
            await daemon.stop()
            raise
        return daemon

    @property
    def has_ended(self) -> bool:
        """It must not go on with nobody to take its output."""
        return self.ended.done() or self._output_read.done()

    def has(self, pid: int) -> bool:
        try:
            return os.getsid(pid) == self._process.pid
        except ProcessLookupError:
            return False

    def reload(self) -> None:
        """The first process tells the others."""
        os.kill(self._process.pid, signal.SIGHUP)

    async def stop(self) -> None:
        """Afterwards it holds no file of any export, unless its volume hangs."""
        if self._auditor:
            self._auditor.stop_waiting()
        await end(await asyncio.to_thread(lambda: [each for each in psutil.process_iter() if self.has(each.pid)]))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await asyncio.wait([self.ended], timeout=_STOP_SECONDS)
        if self._auditor:
            self._auditor.end()
        await asyncio.wait([self._output_read], timeout=_STOP_SECONDS)
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.poll()

    def _read_output(self) -> None:
        if self._auditor:
            return self._log(self._auditor.lines())
        assert self._process.stdout is not None
        with self._process.stdout as output:
            self._log(output)

    def _log(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            if not _BANNER.fullmatch(text := printable(line.strip())):
                self._last_line = text
                logger.warning("%s: %s", self.name, text)


async def end(processes: list[psutil.Process]) -> None:
    """Lets them close their files first."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            # A user's gate client is not the server's to signal, and ends by itself.
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.send_signal(number)
        deadline = time.monotonic() + _STOP_SECONDS
        while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _spawn(command: list[str], output: int) -> subprocess.Popen[bytes]:
    pipe, environment = subprocess.PIPE, programs.environment()
    return subprocess.Popen(
        command, stdin=pipe, stdout=output, stderr=subprocess.STDOUT, cwd="/", env=environment, start_new_session=True
    )
