"""What the import knows about the host that is to serve."""

import functools
import os
import socket
from collections.abc import Callable
from pathlib import PurePosixPath

from fusionpy import mounts
from fusionpy.config import Config, Export
from fusionpy.config.kerberos import Kerberos
from fusionpy.config.tls import Tls
from fusionpy.errors import StartupError
from fusionpy.rpc import tlshd
from fusionpy.rpc.certificates import load_credentials
from fusionpy.rpc.kerberos import check_keytab
from fusionpy.vfs.mount_table import FILE_SYSTEMS


class Host:
    """Another host, of which nothing is known. It is taken to have all that the file needs."""

    @property
    def has_ipv6(self) -> bool:
        return True

    @property
    def kerberos_fault(self) -> str | None:
        return None

    @property
    def tls(self) -> Tls | None:
        """What knfsd serves TLS with."""
        return None

    @property
    def foreign_mounts(self) -> dict[PurePosixPath, str]:
        """The file system of each mount that cannot be served."""
        return {}

    def real_path(self, path: str) -> str:
        return path

    def fault_of(self, export: Export) -> str | None:
        return None

    def is_one_mount(self, outer: PurePosixPath, inner: PurePosixPath) -> bool:
        return False


class ThisHost(Host):
    def __init__(self, check_paths: Callable[[Config], None]) -> None:
        """That is the server's own check before a start."""
        self._check_paths = check_paths

    @functools.cached_property
    def has_ipv6(self) -> bool:
        try:
            with socket.socket(socket.AF_INET6) as probe:
                probe.bind(("::", 0))
        except OSError:
            return False
        return True

    @functools.cached_property
    def kerberos_fault(self) -> str | None:
        try:
            check_keytab(Kerberos().keytab)
        except StartupError as error:
            return str(error)
        return None

    @functools.cached_property
    def tls(self) -> Tls | None:
        try:
            certificate, key, truststore = tlshd.read_files("server")
            return load_credentials(Tls(certificate, key, truststore)).settings if certificate and key else None
        except (OSError, ValueError, StartupError):
            return None

    @functools.cached_property
    def _mounts(self) -> dict[PurePosixPath, str]:
        return {PurePosixPath(each.mount_point): each.file_system for each in mounts.read_entries()}

    @property
    def foreign_mounts(self) -> dict[PurePosixPath, str]:
        # knfsd does not serve the kernel's own file systems either.
        known = (*FILE_SYSTEMS, "autofs", "proc", "sysfs", "devpts", "cgroup2", "nsfs")
        return {path: kind for path, kind in self._mounts.items() if kind not in known}

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def fault_of(self, export: Export) -> str | None:
        try:
            if not export.mount_point:
                os.stat(export.path)
            self._check_paths(Config((export,)))
        except FileNotFoundError:
            return "it does not exist here; create it, or give --other-host for another host's file"
        except OSError as error:
            return error.strerror
        except StartupError as error:
            return str(error).removeprefix(f"cannot export {export.path}: ")
        return None

    def is_one_mount(self, outer: PurePosixPath, inner: PurePosixPath) -> bool:
        return not any(path in self._mounts for path in (inner, *inner.parents) if outer in path.parents)
