"""Wire types of extended attributes (RFC 8276)."""

from enum import IntEnum

from fusionpy.xdr.codec import U32, U64, Record


class SetHow(IntEnum):
    EITHER = 0
    CREATE = 1
    REPLACE = 2


class Key(Record):
    key: bytes


class Value(Record):
    value: bytes


class SetXattr(Record):
    how: U32
    key: bytes
    value: bytes


class ListXattrs(Record):
    cookie: U64
    most_bytes: U32


class ListXattrsResult(Record):
    cookie: U64
    keys: list[bytes]
    is_at_end: bool
