"""The errands that consult the directory."""

from fusionpy._native.protocol.calls import Call
from fusionpy.identity.errors import DirectoryUnreachable
from fusionpy.nfs.service import Service
from fusionpy.xdr.constants import Flavor, Status
from fusionpy.xdr.status import NfsError


async def find_caller(service: Service, call: Call) -> None:
    """The operation finds the answer in the native table when it runs again."""
    try:
        if call.flavor == Flavor.SYS:
            await service.directory.account_of(call.claimed_uid)
        else:
            await service.directory.account_of_principal(call.principal)
    except DirectoryUnreachable:
        raise NfsError(Status.DELAY) from None


async def name_owners(service: Service, call: Call) -> None:
    await service.directory.name_wanted_owners()
