"""The [tls] table for imported exports."""

from collections.abc import Sequence

from msgspec.structs import replace

from fusionpy.config.tls import Tls
from fusionpy.exports.importing.entries import Entry
from fusionpy.exports.importing.host import Host
from fusionpy.exports.importing.notes import Notes

_USUAL = Tls("/etc/fusionpy/server.pem", "/etc/fusionpy/server.key")
_USUAL_AUTHORITY = "/etc/fusionpy/authority.pem"


def tls_for(entries: Sequence[Entry], host: Host, notes: Notes) -> Tls | None:
    """knfsd offers TLS wherever tlshd has a certificate, so clients may use it though no entry names it."""
    tls = host.tls
    for entry in entries:
        modes = entry.options.xprtsec_modes
        if tls is None and modes - {"none"}:
            tls = _USUAL
            notes.remark(entry.place, f"put the server's certificate in {tls.certificate} and its key in {tls.key}")
        if tls and tls.authority is None and "mtls" in modes:
            # tlshd then trusts every public authority.
            tls = replace(tls, authority=_USUAL_AUTHORITY)
            notes.remark(entry.place, f"put the authority that signs the clients' certificates in {tls.authority}")
    return tls
