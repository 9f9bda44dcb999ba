"""ALLOCATE, DEALLOCATE, SEEK and IO_ADVISE."""

import errno
import os
import stat

from fusionpy._native.nfs4.calls import Call
from fusionpy._native.vfs.references import FileRef
from fusionpy.nfs4 import no_space
from fusionpy.nfs4.conflicts import changing, position_for_io
from fusionpy.nfs4.service import Service
from fusionpy.vfs import extents
from fusionpy.vfs.extents import Position
from fusionpy.xdr import extents as wire
from fusionpy.xdr.common import bitmap_of, bits_of
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

_WHENCE: dict[int, int] = {wire.Content.DATA: os.SEEK_DATA, wire.Content.HOLE: os.SEEK_HOLE}
# The other hints would act on the descriptor or the cache that all clients share.
_PREFETCH_HINTS = frozenset({wire.Hint.WILL_NEED, wire.Hint.READ})


def require_regular(*files: FileRef) -> None:
    """Unlike WRITE, 4.2's changes have one error for every other type (RFC 7862 section 15.1.3)."""
    if any(file.format != stat.S_IFREG for file in files):
        raise NfsError(Status.WRONG_TYPE)


async def _start_of_change(service: Service, call: Call, arguments: wire.Range) -> Position:
    require_regular(call.current)
    return await position_for_io(service, call, arguments.stateid, call.current, arguments.offset, writing=True)


async def allocate(service: Service, call: Call, arguments: wire.Range) -> None:
    start = await _start_of_change(service, call, arguments)
    try:
        async with changing(service, call, start):
            await service.data_workers.run(extents.allocate, start, arguments.length)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        await no_space.refuse(service, call, arguments.length)


async def deallocate(service: Service, call: Call, arguments: wire.Range) -> None:
    start = await _start_of_change(service, call, arguments)
    async with changing(service, call, start):
        await service.data_workers.run(extents.deallocate, start, arguments.length)


async def seek(service: Service, call: Call, arguments: wire.Seek) -> wire.SeekResult:
    if arguments.content not in _WHENCE:
        raise NfsError(Status.UNION_NOTSUPP)
    start = await position_for_io(service, call, arguments.stateid, call.current, arguments.offset, writing=False)
    offset, is_at_end = await service.data_workers.run(extents.seek, start, _WHENCE[arguments.content])
    return wire.SeekResult(is_at_end, offset)


async def io_advise(service: Service, call: Call, arguments: wire.Advise) -> wire.AdviseResult:
    start = await position_for_io(service, call, arguments.stateid, call.current, arguments.offset, writing=False)
    followed = [hint for hint in bits_of(arguments.hints) if hint in _PREFETCH_HINTS]
    if followed:
        await service.data_workers.run(extents.prefetch, start, arguments.length)
    return wire.AdviseResult(bitmap_of(followed or [wire.Hint.NORMAL]))
