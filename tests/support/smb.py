"""Servers that share by SMB, and Samba's own client."""

import contextlib
import dataclasses
import itertools
import os
import re
import select
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fusionpy.config import load_config
from fusionpy.smb import accounts
from support.client.rpc import PATIENCE
from support.server import ServerProcess
from support.volumes import loop_volume

PASSWORD = "correct horse"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def open_to_all() -> Iterator[Path]:
    """A volume. Unlike NFS, Samba needs users to get through the directories above an export. pytest's are private."""
    with tempfile.TemporaryDirectory(prefix="fusionpy-smb-") as work, loop_volume(Path(work)) as volume:
        Path(work).chmod(0o755)
        yield volume


def add_users(server: ServerProcess, *names: str) -> None:
    """As `fusionpy smb add` does, without the seconds that it takes to start."""
    with accounts.workplace(load_config(server.write_config())) as directories:
        for name in names:
            command = ["pdbedit", f"--configfile={directories.config_file}", "--create", "-t", f"--user={name}"]
            subprocess.run(
                command, input=f"{PASSWORD}\n" * 2, text=True, env=server.environment, capture_output=True, check=True
            )


@dataclass(frozen=True)
class SmbClient:
    """Each call is one connection of smbclient."""

    server: ServerProcess
    share: str
    user: str = "alice"
    address: str = "127.0.0.1"
    password: str = PASSWORD
    # If it is not the server's.
    port: int | None = None

    @contextlib.contextmanager
    def coming_from(self, source: str, capture: bytearray | None = None) -> Iterator["SmbClient"]:
        """For one connection, through a relay, since smbclient cannot choose its own address."""
        wire = bytearray() if capture is None else capture

        def relay() -> None:
            place = self.address, self.server.settings["smb"]["port"]
            with listener.accept()[0] as near, socket.create_connection(place, source_address=(source, 0)) as far:
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                    wire.extend(data)
                    (far if ready is near else near).sendall(data)

        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
            listener.settimeout(PATIENCE)
            pool.submit(relay)
            yield dataclasses.replace(self, address="127.0.0.1", port=listener.getsockname()[1])

    @contextlib.contextmanager
    def connected(self) -> Iterator[Callable[[str], str]]:
        """One connection for the block. The function runs a command, and returns what smbclient said to it."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["stdbuf", "-i0", "-oL", *self.command()], text=True, **pipes) as process:

            def run(command: str) -> str:
                # An idle smbclient that finds its connection gone says so, and ends.
                with contextlib.suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), f"{command}\npwd\n".encode())
                lines = iter(process.stdout.readline, "")
                return "".join(itertools.takewhile(lambda line: not line.startswith("Current directory"), lines))

            try:
                assert "NT_STATUS_" not in (said := run("")), said
                yield run
            finally:
                process.kill()

    def command(self, *options: str) -> list[str]:
        where = [f"--port={self.port or self.server.settings['smb']['port']}", f"--ip-address={self.address}"]
        who = ["--use-kerberos=off", f"--user={self.user}%{self.password}"]
        return ["smbclient", f"//server/{self.share}", "--configfile=/dev/null", *where, *who, *options]

    def attempt(self, script: str, *options: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = self.command(f"--command={script}", "--stderr", *options)
        return subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE)

    def run(self, script: str, *options: str, stdin: bytes = b"") -> str:
        """All that it says. Every command must succeed."""
        __tracebackhide__ = True
        said = _text(result := self.attempt(script, *options, stdin=stdin))
        assert result.returncode == 0, f"{said}\n{self.server.log}"
        assert "NT_STATUS_" not in said, f"{said}\n{self.server.log}"
        return said

    def error(self, script: str = "ls", *options: str) -> str | None:
        """The first status that it reports, such as ACCESS_DENIED."""
        said = _text(self.attempt(script, *options))
        return next(iter(re.findall(r"NT_STATUS_(\w+)", said)), None)

    def write(self, name: str, data: bytes) -> None:
        self.run(f'put - "{name}"', stdin=data)

    def read(self, name: str) -> bytes:
        result = self.attempt(f'get "{name}" -')
        assert result.returncode == 0, _text(result)
        return result.stdout

    def names(self, directory: str = "") -> set[str]:
        lines = self.run(f'ls "{directory}/*"').splitlines()
        # The attributes, size and time take the last 42 columns.
        return {line[2:-42].rstrip() for line in lines if line.startswith("  ")} - {".", ".."}


def _text(result: subprocess.CompletedProcess[bytes]) -> str:
    return (result.stdout + result.stderr).decode(errors="replace")
