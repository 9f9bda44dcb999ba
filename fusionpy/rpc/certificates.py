"""Reads certificates, keys and authorities from their files, and describes them."""

import hashlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, Self, TypeVar

from fusionpy._native.transport.tls_context import BadKey, Context, WrongKey
from fusionpy._native.transport.x509 import Authority, Certificate, certificates_in
from fusionpy.config.tls import Tls
from fusionpy.errors import StartupError, printable

_Parsed = TypeVar("_Parsed")

# How long before an expiry the warnings begin. deploy/monitoring/alerts.yml has the same.
NOTICE_SECONDS = 14 * 86400
# Room for a public bundle, or a long revocation list.
_MOST_BYTES = 16 << 20
_TO_PEM = "give a file in PEM, which openssl x509, pkey or pkcs12 makes from other formats"


class Identity(NamedTuple):
    """The issuer and the serial number tell a client from all others (RFC 9289 section 5.2.1)."""

    subject: str
    issuer: str
    serial: str

    @classmethod
    def parse(cls, lines: bytes) -> Self:
        return cls(*(printable(line.decode(errors="backslashreplace")) for line in lines.split(b"\n", 2)))

    def __str__(self) -> str:
        return f"{self.subject or 'no subject'} (serial {self.serial} of {self.issuer})"


class Expiry(NamedTuple):
    """When the first of what a file holds ends."""

    # The key in the [tls] table.
    setting: str
    path: str
    at: int


@dataclass(frozen=True)
class Credentials:
    """What the [tls] table's files held at one time. Equal ones are of equal files."""

    settings: Tls
    digest: str
    chain: list[Certificate] = field(compare=False)
    authority: Authority = field(compare=False)
    context: Context = field(compare=False)

    def expiries(self) -> list[Expiry]:
        found = [Expiry("certificate", self.settings.certificate, min(each.not_after for each in self.chain))]
        if self.settings.authority:
            ends = [each.not_after for each in self.authority.certificates]
            ends += self.authority.revocations_end_at.values()
            found.append(Expiry("authority", self.settings.authority, min(ends)))
        return found


def time_text(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def load_credentials(settings: Tls) -> Credentials:
    """Waits. Raises StartupError."""
    chain_pem, key = read_pem("tls.certificate", settings.certificate), read_pem("tls.key", settings.key)
    chain = parse_chain("tls.certificate", settings.certificate, chain_pem)
    trusted, authority = b"", Authority(b"")
    if settings.authority:
        trusted = read_pem("tls.authority", settings.authority)
        authority = parse_authority("tls.authority", settings.authority, trusted)
    context = pair_up("tls.key", settings.key, chain, key, authority)
    return Credentials(settings, hashlib.sha256(chain_pem + trusted).hexdigest(), chain, authority, context)


def read_pem(setting: str, path: str) -> bytes:
    """Waits. This and the following raise StartupError."""
    try:
        # Opening a FIFO would wait for a writer.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise _fault(setting, f"{path} is not a file; correct the path")
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise _fault(setting, f"cannot read {path}: {error.strerror}; put it there, or correct the path") from None
    if len(content) > _MOST_BYTES:
        raise _fault(setting, f"{path} is larger than {_MOST_BYTES >> 20} MiB; correct the path")
    return content


def parse_chain(setting: str, path: str, pem: bytes) -> list[Certificate]:
    if not (chain := _parsed(setting, path, pem, certificates_in)):
        raise _fault(setting, f"{path} holds no certificate; {_TO_PEM}")
    return chain


def parse_authority(setting: str, path: str, pem: bytes) -> Authority:
    parse_chain(setting, path, pem)
    return _parsed(setting, path, pem, Authority)


def pair_up(setting: str, path: str, chain: list[Certificate], key: bytes, authority: Authority) -> Context:
    """`setting` and `path` are the key's."""
    own = Identity.parse(chain[0].identity)
    try:
        return Context(chain, key, authority)
    except BadKey:
        remedy = "take off its password with openssl pkey" if b"ENCRYPTED" in key else _TO_PEM
        raise _fault(setting, f"{path} holds no private key that can be read; {remedy}") from None
    except WrongKey:
        remedy = "give that one, or put the host's own certificate first in its file"
        raise _fault(setting, f"{path} is not the key of the certificate for {own}; {remedy}") from None
    except ValueError as error:
        raise _fault(setting, f"OpenSSL refuses the certificate for {own}: {error}; have another made") from None


def _parsed(setting: str, path: str, pem: bytes, parse: Callable[[bytes], _Parsed]) -> _Parsed:
    try:
        return parse(pem)
    except ValueError as error:
        raise _fault(setting, f"{path} is damaged ({error}); copy it again") from None


def _fault(setting: str, problem: str) -> StartupError:
    return StartupError(f"{setting}: {problem}", tuple(setting.split(".")))
