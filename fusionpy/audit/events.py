"""What the native threads hand to the writer. cext/observe/audit/events.pyx encodes it."""

from collections.abc import Iterator
from typing import Annotated

from fusionpy.xdr import codec
from fusionpy.xdr.codec import U32, U64, Exactly

# In place of an opcode: the event is about bytes that were read and written.
TRANSFER = 0


class Who(codec.Record, gc=False):
    client_id: U64
    address: Annotated[bytes, Exactly(16)]
    port: U32
    flavor: U32
    claimed_uid: U32
    # NO_ID for a caller whom an export's rules turned away.
    uid: U32
    gid: U32
    principal: bytes
    xprtsec: U32
    certificate: bytes


class AuditedFile(codec.Record, gc=False):
    """A file, and what was known of its path. Whatever was not known is empty."""

    export_id: U32
    handle: bytes
    file_id: U64
    is_root: bool
    has_other_names: bool
    kernel_path: bytes
    # Where a client last found it.
    directory: bytes
    name: bytes


class Event(codec.Record, gc=False):
    nanoseconds: U64
    opcode: U32
    status: U32
    is_denial: bool
    occasion: U32
    ends_open: bool
    who: Who
    current: AuditedFile
    source: AuditedFile | None
    has_created: bool
    has_truncated: bool
    file_id: U64
    replaced_id: U64
    bytes_copied: U64
    change_id: U64
    is_replay: bool
    withheld: U32
    # For a failure: how often it was repeated.
    bytes_read: U64
    bytes_written: U64
    since: U64
    arguments: bytes


def decode_all(data: bytes) -> Iterator[Event]:
    offset = 0
    while offset < len(data):
        event, offset = codec.decode(Event, data, offset)
        yield event
