"""Starts the servers that are compared, each on its own port of the private loopback."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .share import Share

BASELINE = "ganesha"
START_SECONDS = 60
STOP_SECONDS = 10

# Ganesha keeps its attribute cache, as its users do.
GANESHA_CONFIG = """
NFS_CORE_PARAM {{
    Bind_addr = 127.0.0.1; NFS_Port = {port}; Protocols = 4;
    Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false;
    RPC_Ioq_ThrdMax = {threads};
}}
NFSV4 {{ Graceless = true; Only_Numeric_Owners = true; RecoveryRoot = "{work}"; }}
NFS_KRB5 {{ Active_krb5 = false; }}
EXPORT {{
    Export_Id = 1; Path = "{share}"; Pseudo = "{share}"; Access_Type = RW; Squash = No_Root_Squash;
    SecType = sys; Protocols = 4; Transports = TCP;
    FSAL {{ Name = VFS; }}
}}
"""


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int


def _ganesha_command(share: Path, port: int, work: Path) -> list[object]:
    """Ganesha, tuned: two threads a core, and glibc keeps its 1 MiB buffers instead of unmapping them."""
    threads = max(4, 2 * len(os.sched_getaffinity(0)))
    config = work / "ganesha.conf"
    config.write_text(GANESHA_CONFIG.format(port=port, threads=threads, work=work, share=share))
    allocator = [f"MALLOC_MMAP_THRESHOLD_={32 << 20}", f"MALLOC_TRIM_THRESHOLD_={1 << 30}"]
    return ["env", *allocator, "ganesha.nfsd", "-F", "-f", config, "-L", "STDERR", "-p", work / "ganesha.pid"]


def _fusionpy_command(share: Path, port: int, work: Path) -> list[object]:
    """fusionpy, with its default threads."""
    options = ["--port", port, "--state-dir", work / "state", "--no-root-squash"]
    return [sys.executable, "-m", "fusionpy", "serve", share, *options]


SERVERS: dict[str, tuple[int, Callable[[Path, int, Path], list[object]]]] = {
    BASELINE: (22049, _ganesha_command),
    "fusionpy": (22050, _fusionpy_command),
}


@contextlib.contextmanager
def running_server(name: str, share: Share, work: Path) -> Iterator[Server]:
    port, make_command = SERVERS[name]
    log = work / f"{name}.log"
    command = share.namespace.command(*make_command(share.path, port, work))
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not share.namespace.run("ss", "--no-header", "--listening", "--tcp", f"sport = :{port}"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start: {log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.1)
        yield Server(name, port, process.pid)
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
        process.wait()
