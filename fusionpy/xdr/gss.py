"""Wire types of RPCSEC_GSS context creation (RFC 2203 section 5.2)."""

from fusionpy.xdr.codec import U32, Record


class RpcVerifier(Record):
    flavor: U32
    body: bytes


class Creation(Record):
    """A call, from the body of its credential on."""

    version: U32
    control: U32
    sequence: U32
    service: U32
    handle: bytes
    verifier: RpcVerifier
    token: bytes


class CreationResult(Record):
    handle: bytes
    major: U32
    minor: U32
    window: U32
    token: bytes


class CreationReply(Record):
    """A reply, from its status on."""

    status: U32
    verifier: RpcVerifier
    acceptance: U32
    result: CreationResult
