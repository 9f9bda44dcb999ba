"""SMB's lines of the start-up report."""

import urllib.parse
from collections.abc import Iterator

from fusionpy.config import Config
from fusionpy.config.smb import Smb
from fusionpy.errors import printable
from fusionpy.rpc.admission import local_addresses
from fusionpy.rpc.listeners import bracketed
from fusionpy.smb.samba import Samba


def report_lines(config: Config, samba: Samba) -> Iterator[str]:
    port = config.smb.port
    for bound in config.bind if samba.shares and not samba.failure else ():
        yield f"SMB: serving on {bracketed(bound)}:{port}"
        for address in local_addresses(bound):
            for share in samba.shares.values():
                host = bracketed(address) + ("" if port == Smb().port else f":{port}")
                yield f"  smb://{host}/{urllib.parse.quote(share.name)}"
                # Windows has no way to write a port there.
                if port == Smb().port:
                    yield f"  \\\\{_as_unc_host(address)}\\{share.name}"
    for each in samba.problems():
        subject = f"not sharing {each.path}" if each.state == "refused" else "off"
        yield printable(f"SMB: {subject}: {each.problem}; {each.remedy}")


def _as_unc_host(address: str) -> str:
    return f"{address.partition('%')[0].replace(':', '-')}.ipv6-literal.net" if ":" in address else address
