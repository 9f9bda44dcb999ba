"""Servers that share by SMB, and Samba's own client."""

import socket
import subprocess
from dataclasses import dataclass

from fusionpy.config import load_config
from fusionpy.smb import accounts
from support.client.rpc import PATIENCE
from support.server import ServerProcess

PASSWORD = "correct horse"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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

    def command(self, *options: str) -> list[str]:
        where = [f"--port={self.server.settings['smb']['port']}", f"--ip-address={self.address}"]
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
        return said.split("NT_STATUS_", 1)[1].split()[0] if "NT_STATUS_" in said else None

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
