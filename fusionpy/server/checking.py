"""Holds a configuration file against this host. It changes nothing, so a server may be running. It blocks."""

import errno
import os
import socket
from pathlib import Path

from fusionpy.audit.directory import check_private
from fusionpy.config import Config
from fusionpy.config.file import ConfigFile
from fusionpy.errors import StartupError, about
from fusionpy.exports.homes.making import check_home_quota, check_skeleton, explaining_failures
from fusionpy.rpc.admission import Admission
from fusionpy.rpc.certificates import load_credentials
from fusionpy.rpc.kerberos import check_keytab
from fusionpy.server import preflight
from fusionpy.smb.host import check_installed
from fusionpy.smb.shares import is_wanted, plan_shares
from fusionpy.vfs.layout import is_awaited, lay_out


def load_checked(path: Path, *, thorough: bool = False) -> Config:
    """Read a file, and check what it names on this host. Any fault is a FileFault.

    `thorough` adds what a starting server finds out only by trying.
    """
    file = ConfigFile(path)
    config = file.config
    with file.naming_lines():
        Admission(config.bind, config.allow)
        preflight.check_paths(config)
        with about("state_dir"):
            _check_can_be_directory("state_dir", config.state_dir)
        if any(export.audit != "off" for export in config.exports):
            with about("audit", "directory"):
                _check_can_be_directory("audit.directory", config.audit.directory)
        if config.kerberos is not None:
            with about("kerberos", "keytab"):
                check_keytab(config.kerberos.keytab)
        if config.tls is not None:
            load_credentials(config.tls)
        if thorough:
            _rehearse_start(config)
        if thorough and is_wanted(config):
            _check_shares(config)
    return config


def _rehearse_start(config: Config) -> None:
    for index, address in enumerate(config.bind):
        with about("bind", index):
            _check_address(address)
    for index, export in enumerate(config.exports):
        with about("export", index, "home_skeleton"):
            check_skeleton(export)
        if export.home_quota is not None and not is_awaited(export, config):
            with about("export", index, "home_quota"), explaining_failures(export):
                directory = os.open(export.path, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    check_home_quota(export, directory)
                finally:
                    os.close(directory)
    if any(export.audit != "off" for export in config.exports) and os.path.isdir(config.audit.directory):
        with about("audit", "directory"):
            status = os.stat(config.audit.directory)
            # The server may run as another user than this command.
            check_private(config.audit.directory, status, owner=status.st_uid)


def _check_shares(config: Config) -> None:
    """A server would start without them."""
    refused = plan_shares(config, lay_out(config).exports, Admission(config.bind, config.allow).entries).refused
    for index, export in enumerate(config.exports):
        if fault := refused.get(export.path):
            raise StartupError(f"export.smb: cannot share {export.path}: {fault}", ("export", index, "smb"))
    check_installed(config)


def _check_can_be_directory(key: str, path: str) -> None:
    """The server makes what is missing."""
    nearest = next(directory for directory in (Path(path), *Path(path).parents) if os.path.lexists(directory))
    if not os.path.isdir(nearest):
        raise StartupError(f"{key}: {nearest} is not a directory; move it away, or correct the path")


def _check_address(address: str) -> None:
    try:
        family, kind, _, _, place = socket.getaddrinfo(address, 0, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(place)
    except OSError as error:
        cause = "this host has no such address" if error.errno == errno.EADDRNOTAVAIL else error.strerror
        raise StartupError(f"bind: cannot listen on {address}: {cause}; give one that `ip address` lists") from None
