"""Samba's configuration. smb.conf(5) describes each parameter."""

import re
from collections.abc import Iterable, Mapping

from fusionpy.config import Config
from fusionpy.config.smb import Smb
from fusionpy.exports.homes.names import OWN_PREFIX
from fusionpy.rpc.admission import Network, local_addresses, parse_address
from fusionpy.smb import auditing, domain, versions
from fusionpy.smb.directories import Directories, digest
from fusionpy.smb.shares import Share

Parameters = dict[str, str]

# Users run it, so it cannot be the server's own, which may lie in root's home. Samba's packages need it too.
PYTHON = "/usr/bin/python3"
# To Samba these are wildcards or substitutions, or its parser drops them, or clients send other characters for them.
_UNFIT_FOR_PATTERN = re.compile(r'[%*?<>"\\:|]| (?= |$)|\.$')

_SAFETY = {
    "server min protocol": "SMB3_00",
    "server smb encrypt": "required",
    "server signing": "mandatory",
    "map to guest": "never",
    "restrict anonymous": "2",
    "ntlm auth": "ntlmv2-only",
    # With them a domain's administrators could take over any file, which NFS lets nobody but root do.
    "enable privileges": "no",
    # A further channel could come from an address that the share does not admit.
    "server multi channel support": "no",
    "max smbd processes": "2000",
    "usershare max shares": "0",
    "disable netbios": "yes",
    "multicast dns register": "no",
    "host msdfs": "no",
    "load printers": "no",
    "disable spoolss": "yes",
    "printing": "bsd",
    "printcap name": "/dev/null",
}
# No client caches data or locks, so each read, write and lock meets those of NFS in the kernel. With kernel oplocks a
# stat would miss cached writes, and a laptop whose lid is shut would hold up everyone else.
_COHERENCE = {
    "oplocks": "no",
    "level2 oplocks": "no",
    "smb2 leases": "no",
    "durable handles": "no",
    "posix locking": "yes",
    "strict locking": "yes",
    "strict sync": "yes",
    # A laptop that has vanished loses its locks after 90 s.
    "socket options": "TCP_NODELAY TCP_KEEPIDLE=60 TCP_KEEPINTVL=10 TCP_KEEPCNT=3 TCP_USER_TIMEOUT=90000",
}
_FILES = {
    # The kernel then applies the umask, or a default ACL: see fixed_umask.py.
    "create mask": "0666",
    "directory mask": "0777",
    "map archive": "no",
    "wide links": "no",
}
_MACS = {
    "fruit:metadata": "stream",
    "fruit:resource": "stream",
    "fruit:encoding": "native",
    "fruit:nfs_aces": "no",
    "fruit:veto_appledouble": "no",
    # That would take the ._ files from Macs that mount by NFS.
    "fruit:convert_adouble": "no",
}


def account_parameters(settings: Smb, directories: Directories) -> Parameters:
    """The global ones that Samba's commands need too."""
    run = directories.run
    own = {
        "netbios name": settings.name.upper(),
        "workgroup": settings.short_domain,
        "server string": "fusionpy",
        "private dir": f"{run}/private",
        "lock directory": f"{run}/lock",
        "cache directory": f"{run}/cache",
        "pid directory": f"{run}",
        "ncalrpc dir": f"{run}/ncalrpc",
        "state directory": f"{directories.state}",
        "passdb backend": f"tdbsam:{directories.state}/passdb.tdb",
        "log file": f"{run}/private/log",
        "max log size": "1024",
    }
    return own | (domain.parameters(settings) if settings.domain else {"server role": "standalone server"})


def global_parameters(config: Config, admitted: Iterable[Network], directories: Directories) -> Parameters:
    versions = {parse_address(address).version for address in config.bind}
    return {
        **account_parameters(config.smb, directories),
        **_listening(config),
        **_admitting(network for network in admitted if network.version in versions),
        **_SAFETY,
        **_COHERENCE,
        **_FILES,
        **_MACS,
        **auditing.GLOBAL_PARAMETERS,
    }


def share_parameters(share: Share, directories: Directories) -> Parameters:
    """All but who is admitted. A connection outlives a reload only if these stay the same."""
    patterns = [f"{OWN_PREFIX}*", *map(_pattern_for, share.hidden)]
    return {
        # Samba's RPC service reads and sets ACLs for anyone who has signed in, past all of a share's rules. It takes
        # %P literally and so finds nothing, while for a client that is connecting to the share, %P is still empty.
        "path": f"{directories.link_to(share.export.source)}%P",
        "read only": _flag(share.read_only),
        "veto files": f"/{'/'.join(patterns)}/",
        # Samba does not hold a link's target against the vetoes. And a client that deletes a link may delete that.
        "follow symlinks": _flag(share.read_only and not share.hidden),
        "vfs objects": " ".join(_vfs_objects(share)),
        **versions.parameters_for(share.export, directories),
    }


def _vfs_objects(share: Share) -> list[str]:
    """A call passes them from first to last."""
    return [*auditing.modules_for(share.export), "catia", "fruit", "streams_xattr", versions.MODULE]


def share_section(share: Share, parameters: Parameters, directories: Directories) -> tuple[str, Parameters]:
    """With the key by which the gate knows this very version of the share."""
    key = digest(repr((share.name, parameters, share.squashes_root)))
    path = directories.link_to(share.export.source)
    gate = f"exec {PYTHON} -IS {directories.gate_client} {directories.gate} {path} {key} %I"
    admission = {"browseable": _flag(share.is_listed), "preexec": gate, "preexec close": "yes"}
    return key, parameters | _admitting(share.networks) | admission


def render(sections: Mapping[str, Parameters]) -> str:
    lines = ["# Written by fusionpy, which replaces it at each reload."]
    for name, parameters in sections.items():
        lines += ["", f"[{name}]", *(f"{key} = {value}" for key, value in parameters.items())]
    if unfit := [line for line in lines if not line.isprintable() or line.endswith("\\")]:
        raise ValueError(f"not one line of smb.conf: {unfit[0]!r}")
    return "\n".join(lines) + "\n"


def _pattern_for(name: str) -> str:
    """It may match further names."""
    return "".join(each if each.isprintable() else "*" for each in _UNFIT_FOR_PATTERN.sub("?", name))


def _listening(config: Config) -> Parameters:
    port = {"smb ports": str(config.smb.port)}
    if all(parse_address(address).is_unspecified for address in config.bind):
        return port
    # With a prefix, Samba takes an address on trust, even one whose link is down.
    addresses = " ".join(f"{address}/1" for bound in config.bind for address in local_addresses(bound))
    return port | {"interfaces": addresses, "bind interfaces only": "yes"}


def _admitting(networks: Iterable[Network]) -> Parameters:
    """Samba would take a prefix of three digits for a mask, and admits loopback unless that is denied."""
    return {"hosts allow": " ".join(network.with_netmask for network in networks), "hosts deny": "ALL"}


def _flag(value: bool) -> str:
    return "yes" if value else "no"
