"""A real server in a process of its own."""

import contextlib
import json
import os
import re
import select
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from support import sanitizers
from support.client.rdma import RdmaConnection
from support.client.rdma_wire import PrivateData
from support.client.rpc import PATIENCE, Connection
from support.client.soft_fabric import SoftFabric
from support.client.tcp import TcpConnection
from support.client.tls import start_tls
from support.guest.status import busy_pools
from support.leaks import Holdings, descriptors_of, held_for_export

GAUGES = (
    *("connections", "requests", "buffers", "sessions", "stateids", "open_files", "delegations"),
    *("locked_files", "lock_ranges", "lock_waiters", "lock_descriptors"),
    *("copy_queue", "read_queue", "data_queue", "sync_queue", "metadata_queue", "change_queue"),
    *("spilled_buffers", "read_ahead_jobs"),
)
_LISTENERS = {"TCP": "tcp", "Soft fabric": "soft", "RDMA": "verbs"}
_LAUNCHER = Path(__file__).with_name("launcher.py")
_START_PATIENCE = 120
LEAK_PATIENCE = PATIENCE / 3


def export(path: Path, **options: Any) -> dict[str, Any]:
    """An export's settings. Root is not squashed, and any port will do, since privileged ones are few.

    A setting that is None is left to the server's default.
    """
    return {"path": str(path), "root_squash": False, "privileged_port": False} | options


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml_value(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml_value, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def _toml(settings: dict[str, Any]) -> str:
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in settings.items() if value is not None)


class ServerProcess:
    """`embedded` runs it under the launcher, which `counters` and `holding_the_gil` need."""

    def __init__(
        self,
        work: Path,
        exports: Sequence[dict[str, Any]],
        embedded: bool = True,
        threads: dict[str, int] | None = None,
        descriptor_limit: int | None = None,
        environment: dict[str, str] | None = None,
        launcher: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        self.environment = dict(environment or {})
        self.exports = list(exports)
        self.embedded = embedded
        self._launcher = [*launcher, *(["prlimit", f"--nofile={descriptor_limit}"] if descriptor_limit else [])]
        self.threads = threads or {"protocol": 2, "data": 4, "metadata": 4}
        defaults = {"port": 0, "rdma_port": 0, "soft_fabric_port": 0, "state_dir": str(work / "state")}
        self.settings = defaults | settings
        self.addresses: dict[str, list[tuple[str, int]]] = {}
        self._config = work / "fusionpy.toml"
        self._log = work / "server.log"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for_line(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE / 3
        while text not in self.log:
            assert time.monotonic() < deadline, f"the log lacks {text!r}:\n{self.log}"
            time.sleep(0.05)

    def write_config(self) -> Path:
        # Tests with Kerberos prepare their files under AUTH_SYS.
        flavors = {"security": ["sys", "krb5p", "krb5i", "krb5"]} if "kerberos" in self.settings else {}
        exports = "".join(f"[[export]]\n{_toml(flavors | export)}" for export in self.exports)
        self._config.write_text(f"{_toml(self.settings)}[threads]\n{_toml(self.threads)}{exports}")
        return self._config

    def reload(self) -> dict[str, list[str]]:
        """Take on the settings and exports as they are now. A refusal is a click.ClickException."""
        from fusionpy.cli.control import ask  # Loading the commands takes seconds in the guest.

        self.write_config()
        return ask(self.settings["state_dir"], "reload", {})

    def start(self) -> None:
        """Start on free ports, with the settings and exports as they are now."""
        self.write_config()
        self.build = sanitizers.current_build
        # A sanitizer says more about a crash than the interpreter does.
        python = self.build.python + ([] if self.build.sanitizers else ["-X", "faulthandler"])
        program = [_LAUNCHER] if self.embedded else ["-m", "fusionpy", "serve", "--config"]
        sanitizers.unwatch(self._log)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*self._launcher, *python, *program, self._config],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=self.build.environment(self.environment),
            )
        if self.build.sanitizers:
            sanitizers.watch(self._log)
        self.addresses = {transport: [] for transport in _LISTENERS.values()}
        self.report = ""
        while (line := self._read_line(_START_PATIENCE)) != "Ready.":
            self.report += f"{line}\n"
            if match := re.match(r"(.+): listening on \[?([^\s\]]+)\]?:(\d+)", line):
                self.addresses[_LISTENERS[match[1]]].append((match[2], int(match[3])))
        self._held_when_idle = self._holdings()
        self._first_exported = {export["path"] for export in self.exports}

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self) -> int:
        try:
            return self._process.wait(PATIENCE)
        finally:
            self.kill()

    def stop(self) -> None:
        """Stop with SIGTERM, which must end in a clean exit."""
        if self._process is not None:
            self.terminate()
            status = self.wait()
            assert status == 0, f"the server exited with {status}:\n{self.log}"
            assert "Traceback" not in self.log, self.log

    def kill(self) -> None:
        if self._process is not None:
            with self._process as process:
                process.kill()
            self._process = None
            sanitizers.unwatch(self._log)

    def restart(self) -> None:
        self.stop()
        self.start()

    def connect(
        self,
        transport: str,
        listener: int = 0,
        private_data: bytes = PrivateData().encode(),
        credits_wanted: int = 128,
        tls: ssl.SSLContext | None = None,
        **options: Any,
    ) -> Connection:
        address = self.addresses[transport][listener]
        if transport == "tcp":
            connection = TcpConnection(address, **options)
            return start_tls(connection, tls) if tls else connection
        if transport == "soft":
            return RdmaConnection(SoftFabric(address, private_data, **options), credits_wanted)
        from support.client.verbs_fabric import VerbsFabric  # Only this transport needs pyverbs.

        return RdmaConnection(VerbsFabric(address, private_data), credits_wanted)

    def counters(self) -> dict[str, int]:
        self._process.stdin.write(b"c")
        return json.loads(self._read_line())

    def wait_until(self, condition: Callable[[dict[str, int]], bool]) -> None:
        deadline = time.monotonic() + PATIENCE / 3
        while not condition(counters := self.counters()):
            gauges = {name: counters[name] for name in GAUGES}
            assert time.monotonic() < deadline, f"gave up waiting, at {gauges}"
            time.sleep(0.002)

    def wait_for(self, **expected: int) -> None:
        """Wait until counters have these values."""
        self.wait_until(lambda counters: expected.items() <= counters.items())

    def check_idle(self) -> None:
        """With every client gone nothing may be left, and no exception may have been logged."""
        if self.embedded:
            self.wait_for(**dict.fromkeys(GAUGES, 0))
            breaches = [name for name in self.counters() if name.startswith("soft_breach.")]
            assert not breaches, f"the server broke the rules of an RDMA card: {breaches}"
        else:
            assert busy_pools(self.settings["state_dir"], LEAK_PATIENCE) == {}
        added = {export["path"] for export in self.exports} - self._first_exported
        allowed = sum(map(held_for_export, filter(os.path.exists, added)), self._held_when_idle)
        deadline = time.monotonic() + LEAK_PATIENCE
        while leaks := self._holdings() - allowed:
            assert time.monotonic() < deadline, f"the server still holds {dict(leaks)}"
            time.sleep(0.01)
        assert "Traceback" not in self.log, self.log

    def _holdings(self) -> Holdings:
        if not self.embedded:
            return descriptors_of(self.pid, with_files=False)
        self._process.stdin.write(b"e")
        return Holdings(json.loads(self._read_line())) + descriptors_of(self.pid)

    @contextlib.contextmanager
    def holding_the_gil(self) -> Iterator[None]:
        """Block the front end, and every other thread that wants the GIL."""
        self._process.stdin.write(b"h")
        assert self._read_line() == "holding"
        try:
            yield
        finally:
            self._process.stdin.write(b"\n")

    def _read_line(self, timeout: float = PATIENCE) -> str:
        ready, _, _ = select.select([self._process.stdout], [], [], timeout)
        line = self._process.stdout.readline() if ready else b""
        assert line, f"the server {'has exited' if ready else 'is silent'}:\n{self.log}"
        return line.decode().rstrip("\n")
