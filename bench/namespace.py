"""Private network and mount namespaces, so that a run reaches only its own loopback and leaves no mount."""

import contextlib
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Namespace:
    holder_pid: int

    def command(self, *words: object) -> list[str]:
        """A command that runs inside, as the same process, and dies with this one."""
        enter = ["nsenter", f"--target={self.holder_pid}", "--net", "--mount", "--wd"]
        return [*enter, "setpriv", "--pdeathsig=KILL", *map(str, words)]

    def run(self, *words: object) -> str:
        result = subprocess.run(self.command(*words), capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"{words[0]} exited with {result.returncode}: {result.stderr.strip()}")
        return result.stdout

    def attempt(self, *words: object) -> None:
        """Run a command that is allowed to fail."""
        subprocess.run(self.command(*words), capture_output=True)

    def reach(self, path: Path) -> Path:
        """The name, out here, of an absolute path inside."""
        return Path(f"/proc/{self.holder_pid}/root{path}")


@contextlib.contextmanager
def private_namespace() -> Iterator[Namespace]:
    # cat holds the namespaces until its input closes, which it does however this process ends.
    command = ["unshare", "--net", "--mount", "sh", "-c", "echo entered && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        if not holder.stdout.readline():
            raise RuntimeError("cannot make namespaces; the benchmarks need root")
        namespace = Namespace(holder.pid)
        namespace.run("ip", "link", "set", "lo", "up")
        # Ganesha honours Bind_addr only if each address family has a second address.
        namespace.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        namespace.run("ip", "address", "add", "fd00::1/128", "dev", "lo")
        # Keeps Ganesha from the sockets of the host's D-Bus and rpcbind.
        namespace.run("mount", "-t", "tmpfs", "tmpfs", "/run")
        yield namespace
