"""A certificate authority for tests."""

import ipaddress
import itertools
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_serials = itertools.count(0x1000)


class Issued(NamedTuple):
    certificate: Path
    key: Path
    # As the server shows it.
    serial: str


def _in_days(days: float) -> datetime:
    return datetime.now(UTC) + timedelta(days=days)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Authority:
    """A root or, with a parent, an intermediate. Its files go into `directory`."""

    def __init__(self, directory: Path, name: str = "Lab CA", parent: "Authority | None" = None) -> None:
        self._directory, self._name, self._key = directory, _name(name), ec.generate_private_key(ec.SECP256R1())
        serial = next(_serials)
        self.pem = (parent or self)._sign(self._name, self._key, serial, 3650, x509.BasicConstraints(True, None))
        self.serial = f"{serial:X}"
        self._intermediates = self.pem + parent._intermediates if parent else b""
        self.path = directory / f"authority-{serial:X}.pem"
        self.path.write_bytes(self.pem)

    def issue(self, name: str, *alternatives: str, days: float = 365, usages: Sequence[str] = ()) -> Issued:
        """The file has the intermediates too. With negative `days` it has expired."""
        key, serial = ec.generate_private_key(ec.SECP256R1()), next(_serials)
        extensions: list[x509.ExtensionType] = [x509.BasicConstraints(False, None)]
        if alternatives:
            extensions.append(x509.SubjectAlternativeName(list(map(_alternative, alternatives))))
        if usages:
            extensions.append(x509.ExtendedKeyUsage(list(map(x509.ObjectIdentifier, usages))))
        issued = Issued(self._directory / f"{serial:X}.pem", self._directory / f"{serial:X}.key", f"{serial:X}")
        issued.certificate.write_bytes(self._sign(_name(name), key, serial, days, *extensions) + self._intermediates)
        issued.key.touch(0o600)
        issued.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return issued

    def revocations(self, *revoked: "Issued | Authority", days: float = 30) -> bytes:
        builder = x509.CertificateRevocationListBuilder(self._name, _in_days(-30), _in_days(days))
        for each in revoked:
            entry = x509.RevokedCertificateBuilder(int(each.serial, 16), _in_days(-1))
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def settings(self, own: Issued | None = None) -> dict[str, str]:
        """A [tls] table, by default for a server on loopback."""
        own = own or self.issue("nas", "localhost", "127.0.0.1")
        return {"certificate": str(own.certificate), "key": str(own.key), "authority": str(self.path)}

    def client(self, own: Issued | None = None) -> ssl.SSLContext:
        """For `connect("tcp", tls=...)`. It trusts this authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.pem.decode())
        context.set_alpn_protocols(["sunrpc"])
        if own:
            context.load_cert_chain(own.certificate, own.key)
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, serial: int, days: float, *more: x509.ExtensionType
    ) -> bytes:
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), serial, _in_days(-30), _in_days(days))
        for extension in more:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
