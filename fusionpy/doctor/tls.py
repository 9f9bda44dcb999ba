"""The server's certificate, key and authority, and what both ends check alike."""

import ipaddress
import os
import socket
import ssl
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from fusionpy._native.transport.x509 import Authority, Certificate
from fusionpy.config import Config
from fusionpy.config.tls import Tls
from fusionpy.doctor.findings import Check, Finding, command
from fusionpy.doctor.host import Host
from fusionpy.errors import StartupError
from fusionpy.rpc.admission import local_addresses
from fusionpy.rpc.certificates import NOTICE_SECONDS, Credentials, Identity, load_credentials, time_text

_RENEW = "renew it, and run fusionpy reload"


def examine(host: Host, config: Config, settings: Tls, loaded_digest: str | None) -> Iterator[Finding]:
    """The digest is that of a running server's credentials."""
    subject = f"certificate {settings.certificate}"
    check = Check("tls.files", subject)
    if os.geteuid() != 0 and not os.access(settings.key, os.R_OK):
        yield check.unchecked("this user cannot read its key", "run doctor as root (sudo)")
        return
    try:
        credentials = load_credentials(settings)
    except StartupError as error:
        yield check.refusal(str(error))
        return
    if loaded_digest in (None, credentials.digest):
        yield check.ok(f"it is for {Identity.parse(credentials.chain[0].identity)}, and has its key")
    else:
        yield check.warning("the files have changed since the server read them", "run fusionpy reload")
    yield check_key_mode(Check("tls.key", subject), settings.key)
    yield _check_names(Check("tls.names", subject), credentials.chain[0], config)
    yield _check_chain(Check("tls.chain", subject), credentials)
    for expiry in credentials.expiries():
        yield check_expiry(Check("tls.expiry", subject), expiry.path, expiry.at, _RENEW)
    check = Check("tls.kernel", subject)
    if (host.proc / "net/tls_stat").exists():
        yield check.ok("the kernel has TLS, which OpenSSL uses if it was built to")
    else:
        yield check.note("the kernel's TLS is not loaded, so no card can take over the cipher", "modprobe tls")


def check_expiry(check: Check, what: str, at: int, remedy: str) -> Finding:
    if at < time.time():
        return check.problem(f"{what} expired on {time_text(at)}", remedy)
    if at < time.time() + NOTICE_SECONDS:
        return check.warning(f"{what} expires on {time_text(at)}", remedy)
    return check.ok(f"{what} is valid until {time_text(at)}")


def check_key_mode(check: Check, path: str) -> Finding:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & (stat.S_IROTH | stat.S_IWOTH):
        remedy = f"{command('chmod', '600', path)}, then replace the key"
        return check.problem(f"the key's mode is {mode:04o}, so any user here can pose as this machine", remedy)
    return check.ok(f"the key's mode is {mode:04o}")


def _check_names(check: Check, certificate: Certificate, config: Config) -> Finding:
    addresses = [address for bound in config.bind for address in local_addresses(bound)]
    reachable = [each for each in addresses if not ipaddress.ip_address(each).is_loopback] or addresses
    own = list(dict.fromkeys([socket.getfqdn(), socket.gethostname(), *reachable]))
    listed, remedy = certificate.alternative_names, "have one made with each name and address that clients mount"
    if not listed:
        return check.problem("it has no subjectAltName, which is where clients look for the server's name", remedy)
    if "*" in listed:
        return check.warning(f"it names {listed}, and RPC over TLS allows no wildcard", remedy)
    if any(certificate.names(os.fsencode(each)) for each in own):
        return check.ok(f"clients can mount it as {listed}")
    return check.warning(f"it names {listed}, but none of {', '.join(own)}", f"unless clients mount an alias, {remedy}")


def _check_chain(check: Check, credentials: Credentials) -> Finding:
    chain, bundle = credentials.chain, ssl.get_default_verify_paths().cafile
    public = Authority(Path(bundle).read_bytes() if bundle else b"")
    for name, authority in (("tls.authority", credentials.authority), ("a public authority", public)):
        if authority.fault_of(chain, False) is None:
            return check.ok(f"its chain leads to {name}")
    if chain[0].not_before > time.time():
        return check.problem(f"it is not valid before {time_text(chain[0].not_before)}", "check this host's clock")
    if fault := Authority(chain[-1].pem).fault_of(chain, False):
        remedy = "put a valid certificate for a server first in the file, and then each issuer's in turn"
        return check.problem(f"its chain does not hold: {fault}", remedy)
    issuer = Identity.parse(chain[-1].identity).issuer
    return check.unchecked(
        f"its chain ends at {issuer}, which this host does not know and clients must trust",
        "on a client, run fusionpy doctor --tls HOST",
    )
