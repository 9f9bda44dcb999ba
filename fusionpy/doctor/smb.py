"""What SMB users would meet that NFS users do not. The settings' check and the server report the rest."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from fusionpy.config import Config
from fusionpy.doctor.findings import Check, Finding, command
from fusionpy.errors import StartupError
from fusionpy.smb import accounts, programs


def examine(config: Config) -> Iterator[Finding]:
    for export in config.exports:
        if export.smb and os.path.isdir(export.path):
            yield _examine_path(export.path)
    check = Check("smb.users", f"SMB of {config.state_dir}")
    if os.geteuid() != 0:
        yield check.unchecked("only root can see who may sign in", "run doctor as root (sudo)")
        return
    try:
        yield _examine_domain(check, config) if config.smb.domain else _examine_local_users(check, config)
    except StartupError as error:
        remedy = "check DNS and the clock, or join again" if config.smb.domain else "put that right"
        yield check.problem(str(error), remedy)


def _examine_path(path: str) -> Finding:
    check = Check("smb.path", f"export {path}")
    for directory in reversed(Path(path).resolve().parents):
        if not directory.stat().st_mode & stat.S_IXOTH:
            text = f"SMB users must get through {directory}, which is not open to all"
            return check.warning(text, command("chmod", "o+x", directory))
    return check.ok("SMB users can get through the directories above it")


def _examine_local_users(check: Check, config: Config) -> Finding:
    if accounts.is_in_use(config) and (users := _local_users(config)):
        return check.ok(f"users with an SMB password: {len(users)}")
    return check.warning("nobody has an SMB password", "fusionpy smb add USER")


def _local_users(config: Config) -> dict[str, int]:
    with accounts.workplace(config) as directories:
        return accounts.local_users(directories)


def _examine_domain(check: Check, config: Config) -> Finding:
    if not accounts.is_in_use(config):
        return check.problem(f"it has not joined {config.smb.domain}", "fusionpy smb join ADMINISTRATOR")
    with accounts.workplace(config) as directories:
        programs.run(programs.command("net", directories, "ads", "testjoin"))
    return check.ok(f"{config.smb.domain} accepts the account of {config.smb.name}")
