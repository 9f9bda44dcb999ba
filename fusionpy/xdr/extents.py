"""Wire types of the operations on ranges of a file (RFC 7862)."""

from enum import IntEnum
from typing import Annotated

from fusionpy.xdr.codec import U32, U64, AtMost, Record
from fusionpy.xdr.common import Bitmap, Stateid, Verifier


class Content(IntEnum):
    DATA = 0
    HOLE = 1


class Hint(IntEnum):
    """Bit numbers of the hints that the server knows."""

    NORMAL = 0
    WILL_NEED = 4
    READ = 8


class Range(Record):
    stateid: Stateid
    offset: U64
    length: U64


class Advise(Range):
    hints: Bitmap


class AdviseResult(Record):
    hints: Bitmap


class Seek(Record):
    stateid: Stateid
    offset: U64
    content: U32


class SeekResult(Record):
    is_at_end: bool
    offset: U64


class Clone(Record):
    source_stateid: Stateid
    target_stateid: Stateid
    source_offset: U64
    target_offset: U64
    length: U64


class ServerName(Record, tag=1):
    name: bytes


class ServerUrl(Record, tag=2):
    url: bytes


class ServerAddress(Record, tag=3):
    network: bytes
    address: bytes


class Copy(Clone):
    is_consecutive: bool
    is_synchronous: bool
    source_servers: list[ServerName | ServerUrl | ServerAddress]


class CopyResult(Record):
    callback_ids: Annotated[list[Stateid], AtMost(1)]
    length: U64
    stability: U32
    verifier: Verifier
    is_consecutive: bool
    is_synchronous: bool
