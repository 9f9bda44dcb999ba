"""Builds XDR (RFC 4506) encoders and decoders from type annotations.

A `Record` is a structure. A union is `A | B` of records that each carry their discriminant as `tag`.
`T | None` is optional data and `list[T]` a counted array. `Annotated` adds a width or a bound.
"""

import functools
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec

from fusionpy._native.support import xdr as native
from fusionpy._native.support.xdr import DecodeError as DecodeError

T = TypeVar("T")


class Record(msgspec.Struct):
    """An XDR structure: its fields in order."""


@dataclass(frozen=True)
class Exactly:
    """The length of a string that has no count."""

    count: int


@dataclass(frozen=True)
class AtMost:
    """The bound of a string or an array."""

    count: int


U32 = Annotated[int, native.Unsigned32()]
U64 = Annotated[int, native.Unsigned64()]
I64 = Annotated[int, native.Signed64()]

# Keeps the work for one array small, whatever its count claims.
_DEFAULT_ARRAY_BOUND = 4096
_UNBOUNDED = 0xFFFFFFFF


def decode(kind: type[T], data: bytes | memoryview, offset: int = 0) -> tuple[T, int]:
    """Return the value at `offset` and the offset after it."""
    return _codec(kind).decode(data, offset)  # type: ignore[arg-type]


def encode(value: Record) -> bytes:
    return _codec(type(value)).encode(value)


@functools.cache
def _codec(kind: Any) -> native.Codec:
    bound = None
    if typing.get_origin(kind) is Annotated:
        kind, detail = typing.get_args(kind)
        if isinstance(detail, native.Codec):
            return detail
        if isinstance(detail, Exactly):
            return native.FixedBytes(detail.count)
        bound = detail.count
    arguments = typing.get_args(kind)
    if kind is bool:
        return native.Boolean()
    if kind is bytes:
        return native.Opaque(bound or _UNBOUNDED)
    if typing.get_origin(kind) is list:
        return native.Array(_codec(arguments[0]), bound or _DEFAULT_ARRAY_BOUND)
    if types.NoneType in arguments:
        (present,) = set(arguments) - {types.NoneType}
        return native.Optional(_codec(present))
    if arguments:
        return native.Union({arm.__struct_config__.tag: _codec(arm) for arm in arguments})
    hints = typing.get_type_hints(kind, include_extras=True)
    return native.Structure(kind, (_codec(hints[name]) for name in kind.__struct_fields__))
