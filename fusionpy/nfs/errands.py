"""What native steps ask of the front end. The operation then runs again, unless the errand raises its failure."""

from collections.abc import Awaitable, Callable

from fusionpy._native.protocol.calls import Call
from fusionpy.nfs import homes, identity
from fusionpy.nfs.service import Service
from fusionpy.xdr.constants import Errand

ERRANDS: dict[int, Callable[[Service, Call], Awaitable[None]]] = {
    Errand.FIND_CALLER: identity.find_caller,
    Errand.MAKE_HOME: homes.make_home,
    Errand.NAME_OWNERS: identity.name_owners,
}
