"""What a client needs for xprtsec=tls and mtls, and a trial handshake with its server on tlshd's settings."""

import os
import socket
import ssl
import struct
from collections.abc import Iterator

from fusionpy._native.transport.x509 import Authority, certificates_in
from fusionpy.doctor.findings import Check, Finding
from fusionpy.doctor.host import Host, entries_of, text_of
from fusionpy.doctor.tls import check_expiry, check_key_mode
from fusionpy.errors import StartupError
from fusionpy.rpc import certificates, tlshd
from fusionpy.xdr import callbacks as wire
from fusionpy.xdr import codec
from fusionpy.xdr.constants import Flavor, Nfs, Rpc

_SECONDS = 8
_MARK = struct.Struct(">I")
_LAST_FRAGMENT = 1 << 31
_LONGEST_REPLY = 1024
_NO_AUTH = wire.Auth(Flavor.NONE, b"")
# X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH, then X509_V_ERR_CERT_NOT_YET_VALID and _HAS_EXPIRED.
_WRONG_NAME, _WRONG_TIME = (62, 64), (9, 10)
_SETTINGS = "under [authenticate.client] in /etc/tlshd.conf"
_RENEW_THERE = "renew it, and run fusionpy reload there"


def examine(host: Host, server: str, port: int, shows_certificate: bool = True) -> Iterator[Finding]:
    """`server` is the name or address that is mounted. A certificate is shown only if tlshd has one."""
    subject = f"TLS to {server}"
    check = Check("tls.daemon", subject)
    if any(text_of(process / "comm") == "tlshd" for process in entries_of(host.proc) if process.name.isdigit()):
        yield check.ok("tlshd is running")
    else:
        yield check.problem("tlshd is not running", "install ktls-utils, and systemctl enable --now tlshd")
    check = Check("tls.files", subject)
    try:
        files = tlshd.read_files("client", host.root)
        context = _new_context(files.truststore)
        if shows_certificate and files.certificate and files.private_key:
            if os.geteuid() != 0 and not os.access(files.private_key, os.R_OK):
                yield check.unchecked("this user cannot read the client's key", "run doctor as root (sudo)")
            else:
                yield from _check_own(check, files.certificate, files.private_key)
                context.load_cert_chain(files.certificate, files.private_key)
        elif shows_certificate:
            remedy = f"for mtls set x509.certificate and x509.private_key {_SETTINGS}"
            yield check.note("tlshd has no certificate, so only xprtsec=tls can work", remedy)
    except StartupError as error:
        yield check.refusal(str(error))
    except (OSError, ValueError) as error:
        yield check.problem(f"tlshd's settings cannot be used: {error}", f"correct them, {_SETTINGS}")
    else:
        yield from _try_server(subject, context, server, port)


def _new_context(truststore: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(["sunrpc"])
    # As tlshd does, it trusts an intermediate authority too.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if truststore:
        certificates.parse_chain("x509.truststore", truststore, certificates.read_pem("x509.truststore", truststore))
        context.load_verify_locations(truststore)
    else:
        context.load_default_certs()
    return context


def _check_own(check: Check, path: str, key_path: str) -> Iterator[Finding]:
    """Raises StartupError."""
    chain = certificates.parse_chain("x509.certificate", path, certificates.read_pem("x509.certificate", path))
    key = certificates.read_pem("x509.private_key", key_path)
    certificates.pair_up("x509.private_key", key_path, chain, key, Authority(b""))
    yield check.ok(
        f"this client's certificate is for {certificates.Identity.parse(chain[0].identity)}, and has its key"
    )
    yield check_key_mode(Check("tls.key", check.subject), key_path)
    yield check_expiry(Check("tls.expiry", check.subject), path, min(each.not_after for each in chain), "renew it")


def _try_server(subject: str, context: ssl.SSLContext, server: str, port: int) -> Iterator[Finding]:
    check = Check("tls.handshake", subject)
    try:
        with socket.create_connection((server, port), _SECONDS) as plain:
            outcome = _ping(plain, Flavor.TLS).outcome
            if not isinstance(outcome, wire.Accepted) or outcome.verifier.body != b"STARTTLS":
                yield check.problem("the server offers no TLS", "give it a [tls] table, and run fusionpy reload there")
                return
            with context.wrap_socket(plain, server_hostname=server) as secured:
                (shown,) = certificates_in(ssl.DER_cert_to_PEM_cert(secured.getpeercert(True) or b"").encode())
                yield Check("tls.names", subject).ok(f"the server's certificate names {shown.alternative_names}")
                yield Check("tls.chain", subject).ok("its chain leads to an authority that tlshd trusts")
                yield check_expiry(Check("tls.expiry", subject), "the server's", shown.not_after, _RENEW_THERE)
                # In TLS 1.3 only the first answer shows that the client's certificate has passed.
                _ping(secured, Flavor.NONE)
                yield check.ok("the server answers under TLS")
    except ssl.SSLCertVerificationError as error:
        text = f"the server's certificate is refused: {error.verify_message}"
        if error.verify_code in _WRONG_NAME:
            yield Check("tls.names", subject).problem(text, "mount a name that it has, or have this one added")
        elif error.verify_code in _WRONG_TIME:
            yield Check("tls.expiry", subject).problem(text, f"compare the clocks, or {_RENEW_THERE}")
        else:
            remedy = f"give its authority as x509.truststore {_SETTINGS}; the server's file must hold any intermediate"
            yield Check("tls.chain", subject).problem(text, remedy)
    except (OSError, ValueError, codec.DecodeError) as error:
        cause = error.reason if isinstance(error, ssl.SSLError) else getattr(error, "strerror", None)
        yield check.problem(
            f"port {port} gave no TLS: {cause or error}", "check the name and port, and see the server's log"
        )


def _ping(connection: socket.socket, flavor: Flavor) -> wire.ReplyHeader:
    header = wire.CallHeader(
        1, Rpc.CALL, Rpc.VERSION, Nfs.PROGRAM, Nfs.VERSION, Nfs.NULL, wire.Auth(flavor, b""), _NO_AUTH
    )
    call = codec.encode(header)
    connection.sendall(_MARK.pack(_LAST_FRAGMENT | len(call)) + call)
    with connection.makefile("rb") as replies:
        if len(mark := replies.read(_MARK.size)) < _MARK.size:
            raise ValueError("the server hung up")
        length = min(_MARK.unpack(mark)[0] & ~_LAST_FRAGMENT, _LONGEST_REPLY)
        return codec.decode(wire.ReplyHeader, replies.read(length))[0]
