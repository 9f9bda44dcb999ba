"""Wire types of the operations on byte-range locks."""

from enum import IntEnum

from fusionpy.xdr.codec import U32, U64, Record
from fusionpy.xdr.common import Stateid, StateOwner

# The length that reaches the end of the file, however far it grows.
TO_THE_END = 2**64 - 1


class LockType(IntEnum):
    READ = 1
    WRITE = 2
    # The client will wait if it is denied.
    BLOCKING_READ = 3
    BLOCKING_WRITE = 4


class KnownLocker(Record, tag=0):
    stateid: Stateid
    unused_sequence: U32


class NewLocker(Record, tag=1):
    unused_open_sequence: U32
    open_stateid: Stateid
    unused_sequence: U32
    owner: StateOwner


class Lock(Record):
    type: U32
    reclaim: bool
    offset: U64
    length: U64
    locker: KnownLocker | NewLocker


class TestLock(Record):
    type: U32
    offset: U64
    length: U64
    owner: StateOwner


class Unlock(Record):
    type: U32
    unused_sequence: U32
    stateid: Stateid
    offset: U64
    length: U64


class Denial(Record):
    offset: U64
    length: U64
    type: U32
    owner: StateOwner


class NotifyLock(Record):
    handle: bytes
    owner: StateOwner
