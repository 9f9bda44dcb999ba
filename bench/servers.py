"""Starts the servers that are compared, each on its own port of the private loopback."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from .ganesha import Ganesha
from .share import Share

BASELINE, SUBJECT = "ganesha", "fusionpy"
# With their ports.
SERVERS = {BASELINE: 22049, SUBJECT: 22050}
CONFIGURED_PORT = 22051
EXPORT = '[[export]]\npath = "{share}"\nroot_squash = false\nprivileged_port = false\n'
START_SECONDS = 60
STOP_SECONDS = 10


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int
    # fusionpy's.
    state_dir: Path

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid() gives, which Python lacks. /proc counts only whole ticks.
        return time.clock_gettime(~self.pid << 3 | 2)

    def resident_bytes(self) -> int:
        return psutil.Process(self.pid).memory_info().rss


def _fusionpy_command(share: Path, port: int, work: Path) -> list[object]:
    """fusionpy, with its default threads. A thousand clients on one address outnumber the privileged ports."""
    options = ["--port", port, "--state-dir", work / "state", "--no-root-squash", "--no-privileged-port"]
    return [sys.executable, "-m", "fusionpy", "serve", share, *options]


class ServerPool:
    """Starts each server when it is first needed, and keeps it running."""

    def __init__(self, share: Share, work: Path, ganesha: Ganesha) -> None:
        self._share, self._work = share, work
        self._commands = {BASELINE: ganesha.command, SUBJECT: _fusionpy_command}
        self._running: dict[str, Server] = {}
        self._stack = contextlib.ExitStack()

    def get(self, name: str) -> Server:
        if name not in self._running:
            port, make_command = SERVERS[name], self._commands[name]
            directory = _new_directory(self._work, name)
            command = self._share.namespace.command(*make_command(self._share.path, port, directory))
            self._running[name] = self._stack.enter_context(_running(name, port, command, self._share, directory))
        return self._running[name]

    def stop_all(self) -> None:
        self._running.clear()
        self._stack.close()


def configured_server(
    share: Share, work: Path, tables: str, cgroup: Path | None = None, port: int = CONFIGURED_PORT
) -> contextlib.AbstractContextManager[Server]:
    """A fresh fusionpy with these tables in its configuration file."""
    directory = _new_directory(work, SUBJECT)
    config = directory / "server.toml"
    config.write_text(f'port = {port}\nstate_dir = "{directory}/state"\n{tables}')
    command = share.namespace.command(sys.executable, "-m", "fusionpy", "serve", "--config", config)
    if cgroup:
        command = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(cgroup / "cgroup.procs"), *command]
    return _running(SUBJECT, port, command, share, directory)


def _new_directory(work: Path, name: str) -> Path:
    """Each start has new state, so that none begins with a grace period."""
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=work))


@contextlib.contextmanager
def _running(name: str, port: int, command: list[str], share: Share, directory: Path) -> Iterator[Server]:
    log = directory / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not share.namespace.run("ss", "--no-header", "--listening", "--tcp", f"sport = :{port}"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start: {log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.1)
        yield Server(name, port, process.pid, directory / "state")
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
        process.wait()
