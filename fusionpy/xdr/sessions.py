"""Wire types of the operations on clients and sessions."""

from typing import Annotated

from fusionpy.xdr.codec import U32, U64, AtMost, Record
from fusionpy.xdr.common import Bitmap, OwnerName, SessionId, Time, Verifier
from fusionpy.xdr.constants import Flavor, Rpc


class NoProtection(Record, tag=0):
    pass


class MachineProtection(Record, tag=1):
    must_enforce: Bitmap
    must_allow: Bitmap


class SecretProtection(Record, tag=2):
    must_enforce: Bitmap
    must_allow: Bitmap
    hash_algorithms: list[bytes]
    encryption_algorithms: list[bytes]
    window: U32
    handle_count: U32


Protection = NoProtection | MachineProtection | SecretProtection


class Implementation(Record):
    domain: bytes
    name: bytes
    built: Time


class ExchangeId(Record):
    verifier: Verifier
    owner: OwnerName
    flags: U32
    protection: Protection
    implementation: Implementation | None


class ExchangeIdResult(Record):
    client_id: U64
    sequence: U32
    flags: U32
    protection: Protection
    server_minor_id: U64
    server_major_id: OwnerName
    server_scope: OwnerName
    implementation: Implementation | None


class ChannelLimits(Record):
    header_padding: U32
    max_request: U32
    max_response: U32
    max_cached_response: U32
    max_operations: U32
    slots: U32
    rdma_read_depth: U32 | None


class NoAuth(Record, tag=int(Flavor.NONE)):
    pass


class SysAuth(Record, tag=int(Flavor.SYS)):
    stamp: U32
    machine: Annotated[bytes, AtMost(Rpc.MAX_MACHINE_NAME)]
    uid: U32
    gid: U32
    groups: Annotated[list[U32], AtMost(Rpc.MAX_GROUPS)]


class GssAuth(Record, tag=int(Flavor.GSS)):
    service: U32
    server_handle: bytes
    client_handle: bytes


CallbackSecurity = NoAuth | SysAuth | GssAuth


class CreateSession(Record):
    client_id: U64
    sequence: U32
    flags: U32
    fore: ChannelLimits
    back: ChannelLimits
    callback_program: U32
    callback_security: list[CallbackSecurity]


class CreateSessionResult(Record):
    session_id: SessionId
    sequence: U32
    flags: U32
    fore: ChannelLimits
    back: ChannelLimits


class BackchannelControl(Record):
    callback_program: U32
    callback_security: list[CallbackSecurity]


class Binding(Record):
    """The arguments and the result of BIND_CONN_TO_SESSION."""

    session_id: SessionId
    direction: U32
    rdma_mode: bool


class DestroySession(Record):
    session_id: SessionId


class DestroyClientId(Record):
    client_id: U64


class ReclaimComplete(Record):
    one_file_system: bool
