"""The log's format. Every later release must read what this one writes, so fields may only be added.

A line is one JSON object. Its last member is "hash": the SHA-256 of all the line's bytes before that member's comma.
"""

import hashlib
import re
from datetime import datetime
from typing import Annotated, NamedTuple, Self

import msgspec

FORMAT = 1
EVENTS = (
    *("open", "close", "io", "create", "link", "remove", "rename", "permissions", "truncate", "times"),
    *("allocate", "deallocate", "copy", "xattr", "denied", "start", "reload", "stop", "lost", "prune"),
)

_HASH_MEMBER = b',"hash":"%b"}\n'
_HASH_MEMBER_LENGTH = len(_HASH_MEMBER % bytes(64))
_ESCAPE = re.compile(rb"\\(?:x([0-9a-f]{2})|\\)")
_ANCHOR = re.compile(r"(\d{1,20}):([0-9a-f]{64})", re.ASCII)


class AclEntry(msgspec.Struct):
    type: str
    flags: str
    who: str
    rights: str


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """docs/audit.md describes each field."""

    format: int = 0
    sequence: int = 0
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    event: str
    protocol: str | None = None
    operation: str | None = None
    result: str | None = None

    uid: int | None = None
    gid: int | None = None
    user: str | None = None
    claimed_uid: int | None = None
    claimed_user: str | None = None
    principal: str | None = None
    flavor: str | None = None
    address: str | None = None
    port: int | None = None
    client: str | None = None
    client_host: str | None = None
    xprtsec: str | None = None
    certificate: str | None = None
    certificate_issuer: str | None = None
    certificate_serial: str | None = None

    export: str | None = None
    path: str | None = None
    file_id: int | None = None
    source: str | None = None
    source_id: int | None = None
    names: str | None = None
    replaced_id: int | None = None
    change_id: str | None = None

    access: str | None = None
    withheld: list[str] | None = None
    type: str | None = None
    link_text: str | None = None
    mode: str | None = None
    owner: str | None = None
    group: str | None = None
    acl: list[AclEntry] | None = None
    size: int | None = None
    accessed: str | None = None
    modified: str | None = None
    key: str | None = None
    offset: int | None = None
    length: int | None = None
    bytes_read: int | None = None
    bytes_written: int | None = None
    count: int | None = None
    since: datetime | None = None
    reason: str | None = None

    host: str | None = None
    audited: dict[str, str] | None = None
    unclean: bool | None = None
    torn_bytes: int | None = None
    removed_through: str | None = None

    previous: str = ""


class Anchor(NamedTuple):
    """A record's place in the chain."""

    sequence: int
    hash: str

    def __str__(self) -> str:
        return f"{self.sequence}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ANCHOR.fullmatch(text.strip().lower())
        if not match:
            raise ValueError("expected a record's number, a colon and its hash of 64 hexadecimal digits")
        return cls(int(match[1]), match[2])


# What the first record follows.
ORIGIN = Anchor(0, "0" * 64)


class DamagedLine(Exception):
    """Says what is wrong with it."""


class NewerFormat(Exception):
    """Only a later release can read the record."""


class _Versioned(msgspec.Struct):
    format: int


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


def seal(record: Record, head: Anchor) -> tuple[bytes, Anchor]:
    """The line that follows `head`, and the new head."""
    record.format, record.sequence, record.previous = FORMAT, head.sequence + 1, head.hash
    body = _encode(record)[:-1]
    digest = hashlib.sha256(body).hexdigest()
    return body + _HASH_MEMBER % digest.encode(), Anchor(record.sequence, digest)


def parse(line: bytes) -> Record:
    """Does not check the hash."""
    try:
        record = _decode(line)
    except (ValueError, RecursionError, msgspec.DecodeError):
        record = None
    version = record.format if record else _format_of(line)
    if version > FORMAT:
        raise NewerFormat(f"format {version}, and this release reads only up to {FORMAT}; upgrade fusionpy")
    if record is None or version != FORMAT:
        raise DamagedLine("the line is not a record")
    return record


def _format_of(line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_Versioned).format
    except (ValueError, RecursionError, msgspec.DecodeError):
        return 0


def unseal(line: bytes) -> tuple[Record, Anchor]:
    digest = hashlib.sha256(line[:-_HASH_MEMBER_LENGTH]).hexdigest()
    is_intact = line.endswith(_HASH_MEMBER % digest.encode())
    try:
        record = parse(line)
    except NewerFormat:
        # Every format ends its lines so. Otherwise one altered digit would pass for a need to upgrade.
        if is_intact:
            raise
        raise DamagedLine("the line does not match its hash") from None
    if not is_intact:
        raise DamagedLine(f"record {record.sequence} does not match its hash")
    return record, Anchor(record.sequence, digest)


def text_of(name: bytes) -> str:
    r"""Printable text that `bytes_of` turns back: a backslash is doubled, and any byte that will not print is \xNN."""
    text = name.decode(errors="surrogateescape").replace("\\", "\\\\")
    return text if text.isprintable() else "".join(map(_printed, text))


def _printed(character: str) -> str:
    if character.isprintable():
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))


def bytes_of(text: str) -> bytes:
    return _ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()) if match[1] else b"\\", text.encode())
