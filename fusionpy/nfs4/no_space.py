"""What a call is told when XFS has no space for it, which is its word for a directory quota too."""

import os
import stat
from typing import NoReturn

from fusionpy._native.nfs4.calls import Call
from fusionpy._native.vfs import quotas
from fusionpy._native.vfs.references import FileRef
from fusionpy.nfs4.service import Service
from fusionpy.vfs import walking
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

# XFS reserves an allocation's space one extent at a time, and gives up with that much still free.
_LONGEST_EXTENT = 8 << 30
# With less, it may be the volume that has refused.
_AMPLE_BYTES = 16 << 20


async def refuse(service: Service, call: Call, needed: int = 0) -> NoReturn:
    """`needed` is what the call has asked for in one piece, if that may be much."""
    if call.volume == 0:
        raise NfsError(Status.NOSPC)
    file = call.current
    has_quota = await service.workers.run(_is_under_directory_quota, file)
    # A quota must not be a way to have snapshots deleted.
    if await service.snapshots.is_making_room(file.volume, 0 if has_quota else min(needed, _LONGEST_EXTENT)):
        raise NfsError(Status.DELAY)
    if has_quota and call.is_among_homes and await service.workers.run(_has_room, file.export_root):
        raise NfsError(Status.DQUOT)
    raise NfsError(Status.NOSPC)


def _is_under_directory_quota(file: FileRef) -> bool:
    """Waits."""
    if file.format not in (stat.S_IFDIR, stat.S_IFREG):
        return False
    try:
        with walking.closing(file.reopen()) as opened:
            return bool(quotas.read_project(opened, file.format == stat.S_IFDIR))
    except OSError:
        return False


def _has_room(root: FileRef) -> bool:
    room = os.statvfs(root.descriptor)
    return room.f_bavail * room.f_frsize >= _AMPLE_BYTES and room.f_favail > 0
