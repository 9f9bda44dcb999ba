"""Active Directory: a computer account and a winbindd of the server's own, with SSSD's ids. All of it blocks."""

import os
import socket
from pathlib import Path

from fusionpy import mounts
from fusionpy.config.smb import Smb
from fusionpy.errors import StartupError
from fusionpy.smb import programs
from fusionpy.smb.directories import Directories
from fusionpy.vfs.mount_table import FILE_SYSTEMS

# smbd looks for winbindd only here, where the host may have one of its own.
SOCKET_DIRECTORY = Path("/run/samba/winbindd")
# The highest ids that every program takes. SSSD's ranges end below them.
_OWN_IDS = range(2**31 - 1000, 2**31 - 1)


def parameters(settings: Smb) -> dict[str, str]:
    assert settings.domain is not None
    return {
        "server role": "member server",
        "security": "ads",
        "realm": settings.domain.upper(),
        # So that the host's keytab is neither read nor written.
        "kerberos method": "secrets only",
        "allow trusted domains": "no",
        "winbindd socket directory": str(SOCKET_DIRECTORY),
        f"idmap config {settings.short_domain} : backend": "sss",
        f"idmap config {settings.short_domain} : range": f"1-{_OWN_IDS.start - 1}",
        # For Windows' built-in groups.
        "idmap config * : backend": "tdb",
        "idmap config * : range": f"{_OWN_IDS.start}-{_OWN_IDS[-1]}",
    }


def join(settings: Smb, directories: Directories, user: str, password: str) -> None:
    """Raises StartupError."""
    if settings.name.lower() == socket.gethostname().partition(".")[0].lower():
        raise StartupError(
            f"smb.name: joining as {settings.name} would lock this host out of its account; choose another"
        )
    arguments = ("--no-dns-updates", f"--user={user}", f"dnshostname={settings.name.lower()}.{settings.domain}")
    programs.run(programs.command("net", directories, "ads", "join", *arguments), PASSWD=password)
    _mark(settings, directories).touch()


def check_joined(settings: Smb, directories: Directories) -> None:
    """Raises StartupError."""
    if not _mark(settings, directories).exists():
        raise StartupError(
            f"smb: {settings.name} has not joined {settings.domain}; run fusionpy smb join ADMINISTRATOR"
        )


def _mark(settings: Smb, directories: Directories) -> Path:
    return directories.lasting / f"joined-{settings.name.lower()}.{settings.domain}"


def isolate(directories: Directories) -> tuple[list[str], Path]:
    """What to put before a command so that it meets this server's winbindd, and its socket. Raises StartupError."""
    # The unit forbids mounting, and has systemd do it.
    if os.path.ismount(SOCKET_DIRECTORY):
        return [], SOCKET_DIRECTORY / "pipe"
    entries = mounts.read_entries()
    holders = {each.parent_id for each in entries if each.file_system in FILE_SYSTEMS}
    for entry in entries:
        if not entry.is_shared and (entry.id in holders or entry.mount_point == "/"):
            raise StartupError(
                f"smb: Samba would keep volumes in use that are unmounted below {entry.mount_point};"
                " run mount --make-rshared /, or under systemd deploy/install --smb-domain"
            )
    own = directories.run / "winbindd"
    for directory in (own, SOCKET_DIRECTORY.parent, SOCKET_DIRECTORY):
        if not directory.exists():
            directory.mkdir()
            directory.chmod(0o755)
    script = f'mount --bind {own} {SOCKET_DIRECTORY} && exec "$@"'
    prefix = [programs.find("unshare"), "--mount", "--propagation=slave", "sh", "-c", script, "sh"]
    try:
        programs.run([*prefix, "true"])
    except StartupError as error:
        raise StartupError(f"smb: {error}; under systemd, run deploy/install --smb-domain") from None
    return prefix, own / "pipe"


def is_answering(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0
