"""Builds XDR (RFC 4506) encoders and decoders from type annotations.

A `Record` is a structure. A union is `A | B` of records that each carry their discriminant as `tag`.
`T | None` is optional data and `list[T]` a counted array. `Annotated` adds a width or a bound.
"""

import functools
import operator
import struct
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")
Data = bytes | memoryview
Decoder = Callable[[Data, int], tuple[Any, int]]
Encoder = Callable[[Any], bytes]


class DecodeError(ValueError):
    """The bytes are not a value of the type."""


class Record(msgspec.Struct):
    """An XDR structure: its fields in order."""


@dataclass(frozen=True)
class Scalar:
    """A value of fixed size, named by its `struct` format."""

    format: str


@dataclass(frozen=True)
class AtMost:
    """The bound of a string or an array."""

    count: int


U32 = Annotated[int, Scalar("I")]
U64 = Annotated[int, Scalar("Q")]
I64 = Annotated[int, Scalar("q")]

_WORD = struct.Struct(">I")
# Keeps the work for one array small, whatever its count claims.
_DEFAULT_ARRAY_BOUND = 4096
_UNBOUNDED = 0xFFFFFFFF


@dataclass(frozen=True)
class _Codec:
    decode: Decoder
    encode: Encoder


def decode(kind: type[T], data: Data, offset: int = 0) -> tuple[T, int]:
    """Return the value at `offset` and the offset after it."""
    try:
        return _codec(kind).decode(data, offset)  # type: ignore[arg-type]
    except struct.error:
        raise DecodeError("the data ends early") from None


def encode(value: Record) -> bytes:
    return _codec(type(value)).encode(value)


@functools.cache
def _codec(kind: Any) -> _Codec:
    bound = None
    if typing.get_origin(kind) is Annotated:
        kind, detail = typing.get_args(kind)
        if isinstance(detail, Scalar):
            return _scalar(detail.format)
        bound = detail.count
    arguments = typing.get_args(kind)
    if kind is bool:
        return _boolean()
    if kind is bytes:
        return _opaque(bound or _UNBOUNDED)
    if typing.get_origin(kind) is list:
        return _array(_codec(arguments[0]), bound or _DEFAULT_ARRAY_BOUND)
    if types.NoneType in arguments:
        (present,) = set(arguments) - {types.NoneType}
        return _optional(_codec(present))
    return _union(arguments) if arguments else _record(kind)


def _scalar(format: str) -> _Codec:
    layout = struct.Struct(">" + format)
    unpack, size = layout.unpack_from, layout.size
    return _Codec(lambda data, offset: (unpack(data, offset)[0], offset + size), layout.pack)


def _boolean() -> _Codec:
    def decode(data: Data, offset: int) -> tuple[bool, int]:
        (word,) = _WORD.unpack_from(data, offset)
        if word > 1:
            raise DecodeError(f"{word} is not a boolean")
        return word == 1, offset + 4

    return _Codec(decode, _WORD.pack)


def _opaque(bound: int) -> _Codec:
    def decode(data: Data, offset: int) -> tuple[bytes, int]:
        (length,) = _WORD.unpack_from(data, offset)
        start = offset + 4
        end = start + length + -length % 4
        if length > bound or end > len(data):
            raise DecodeError(f"a string of {length} bytes does not fit")
        return bytes(data[start : start + length]), end

    return _Codec(decode, lambda value: _WORD.pack(len(value)) + value + bytes(-len(value) % 4))


def _array(element: _Codec, bound: int) -> _Codec:
    def decode(data: Data, offset: int) -> tuple[list[Any], int]:
        (count,) = _WORD.unpack_from(data, offset)
        if count > bound:
            raise DecodeError(f"an array of {count} does not fit")
        offset += 4
        values = []
        for _ in range(count):
            value, offset = element.decode(data, offset)
            values.append(value)
        return values, offset

    return _Codec(decode, lambda values: _WORD.pack(len(values)) + b"".join(map(element.encode, values)))


def _optional(present: _Codec) -> _Codec:
    flag = _codec(bool)

    def decode(data: Data, offset: int) -> tuple[Any, int]:
        follows, offset = flag.decode(data, offset)
        return present.decode(data, offset) if follows else (None, offset)

    return _Codec(
        decode,
        lambda value: flag.encode(False) if value is None else flag.encode(True) + present.encode(value),
    )


def _union(arms: tuple[type[Record], ...]) -> _Codec:
    decoders = {arm.__struct_config__.tag: _codec(arm).decode for arm in arms}
    encoders = {arm: (_WORD.pack(arm.__struct_config__.tag), _codec(arm).encode) for arm in arms}

    def decode(data: Data, offset: int) -> tuple[Any, int]:
        (tag,) = _WORD.unpack_from(data, offset)
        if tag not in decoders:
            raise DecodeError(f"{tag} selects no arm of the union")
        return decoders[tag](data, offset + 4)

    def encode(value: Record) -> bytes:
        tag, encode_arm = encoders[type(value)]
        return tag + encode_arm(value)

    return _Codec(decode, encode)


def _record(kind: type[Record]) -> _Codec:
    hints = typing.get_type_hints(kind, include_extras=True)
    fields = [_codec(hints[name]) for name in kind.__struct_fields__]
    decoders = [field.decode for field in fields]
    encoders = [field.encode for field in fields]
    values_of = msgspec.structs.astuple

    def decode(data: Data, offset: int) -> tuple[Record, int]:
        values = []
        for decode_field in decoders:
            value, offset = decode_field(data, offset)
            values.append(value)
        return kind(*values), offset

    return _Codec(decode, lambda record: b"".join(map(operator.call, encoders, values_of(record))))
