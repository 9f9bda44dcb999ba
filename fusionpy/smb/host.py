"""What SMB needs of the host. All of it blocks, and the checks raise StartupError."""

import errno
import os
import re
import socket

import psutil

from fusionpy.config import Config
from fusionpy.errors import StartupError
from fusionpy.rpc.listeners import bracketed
from fusionpy.smb import programs
from fusionpy.smb.configuration import PYTHON
from fusionpy.smb.directories import Directories

_REMEDIES = {
    errno.EADDRINUSE: "if that is the host's own Samba, stop it or keep it to other addresses",
    errno.EACCES: "the server needs CAP_NET_BIND_SERVICE",
}


def check_installed(config: Config) -> None:
    for name in ("smbd", PYTHON, *(["winbindd"] if config.smb.domain else [])):
        programs.find(name)
    modules = re.findall(r"MODULESDIR: (.+)", programs.run([programs.find("smbd"), "--build-options"]))[0]
    needed = {"vfs/fruit": "samba-vfs-modules"} | ({"idmap/sss": "sssd-ad"} if config.smb.domain else {})
    for module, package in needed.items():
        if not os.path.exists(f"{modules}/{module}.so"):
            raise StartupError(f"smb: Samba's module {module} is not installed; run apt install {package}")


def check_port(config: Config) -> None:
    """Samba would go on without the addresses that it cannot have."""
    for address in config.bind:
        try:
            family, kind, _, _, place = socket.getaddrinfo(address, config.smb.port, type=socket.SOCK_STREAM)[0]
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(place)
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, "correct bind")
            raise StartupError(
                f"smb: cannot listen on {bracketed(address)}:{config.smb.port}: {error.strerror}; {remedy}"
            ) from None


def helpers_of(directories: Directories) -> list[psutil.Process]:
    """Samba starts its RPC services in a session of their own, and they stay for a while after it has ended."""
    option = f"--configfile={directories.config_file}"
    return [each for each in psutil.process_iter(["cmdline"]) if option in (each.info["cmdline"] or ())]


def is_listening(config: Config, pid: int) -> bool:
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.NoSuchProcess:
        return False
    return sum(each.status == psutil.CONN_LISTEN for each in sockets) >= len(config.bind)
