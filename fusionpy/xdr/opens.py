"""Wire types of the operations on opens and stateids."""

from fusionpy.xdr.codec import U32, Record
from fusionpy.xdr.common import Attributes, Bitmap, ChangeInfo, Stateid, StateOwner, Verifier
from fusionpy.xdr.constants import ClaimBy, CreateHow


class Unchecked(Record, tag=int(CreateHow.UNCHECKED)):
    attributes: Attributes


class Guarded(Record, tag=int(CreateHow.GUARDED)):
    attributes: Attributes


class Exclusive(Record, tag=int(CreateHow.EXCLUSIVE)):
    verifier: Verifier


class ExclusiveWithAttributes(Record, tag=int(CreateHow.EXCLUSIVE_WITH_ATTRIBUTES)):
    verifier: Verifier
    attributes: Attributes


CreateMode = Unchecked | Guarded | Exclusive | ExclusiveWithAttributes


class OpenExisting(Record, tag=0):
    pass


class OpenOrCreate(Record, tag=1):
    mode: CreateMode


class ByName(Record, tag=int(ClaimBy.NAME)):
    name: bytes


class Reclaim(Record, tag=int(ClaimBy.RECLAIM)):
    delegation_type: U32


class DelegatedByName(Record, tag=int(ClaimBy.DELEGATED_NAME)):
    delegation: Stateid
    name: bytes


class FormerlyDelegatedByName(Record, tag=int(ClaimBy.FORMERLY_DELEGATED_NAME)):
    name: bytes


class ByHandle(Record, tag=int(ClaimBy.HANDLE)):
    pass


class DelegatedByHandle(Record, tag=int(ClaimBy.DELEGATED_HANDLE)):
    delegation: Stateid


class FormerlyDelegatedByHandle(Record, tag=int(ClaimBy.FORMERLY_DELEGATED_HANDLE)):
    pass


Claim = (
    ByName
    | Reclaim
    | DelegatedByName
    | FormerlyDelegatedByName
    | ByHandle
    | DelegatedByHandle
    | FormerlyDelegatedByHandle
)


class Open(Record):
    unused_sequence: U32
    access: U32
    deny: U32
    owner: StateOwner
    how: OpenExisting | OpenOrCreate
    claim: Claim


class NoDelegation(Record, tag=0):
    pass


class NotWanted(Record, tag=0):
    pass


class Contended(Record, tag=1):
    will_push: bool = False


class NoResources(Record, tag=2):
    will_signal: bool = False


class WishCancelled(Record, tag=7):
    pass


class NoDelegationBecause(Record, tag=3):
    reason: NotWanted | Contended | NoResources | WishCancelled


class DelegatedPermissions(Record):
    """An access control entry."""

    type: U32
    flags: U32
    mask: U32
    who: bytes


class ReadDelegation(Record, tag=1):
    stateid: Stateid
    is_recalled: bool
    permissions: DelegatedPermissions


Delegation = NoDelegation | ReadDelegation | NoDelegationBecause


class OpenResult(Record):
    stateid: Stateid
    change: ChangeInfo
    flags: U32
    attributes_set: Bitmap
    delegation: Delegation


class Close(Record):
    unused_sequence: U32
    stateid: Stateid


class OpenDowngrade(Record):
    stateid: Stateid
    unused_sequence: U32
    access: U32
    deny: U32


class TestStateids(Record):
    stateids: list[Stateid]


class TestStateidsResult(Record):
    statuses: list[U32]
