"""Clears other clients' state out of the way of I/O and of changes to a file."""

import contextlib
import time
from collections.abc import AsyncIterator

from fusionpy._native.protocol.calls import Call
from fusionpy._native.vfs.objects import Object
from fusionpy.nfs.service import Restart, Service
from fusionpy.xdr.common import Nothing, Stateid
from fusionpy.xdr.constants import Op, Share


def permit_io(service: Service, call: Call, stateid: Stateid, file: Object, *, writing: bool) -> bool:
    """Check the file's type and the stateid as READ or WRITE would. Return whether it stands for an open."""
    has_open = call.check_io_stateid(stateid, file, writing)
    if not has_open:
        _permit_io_without_open(service, file, writing)
    return has_open


async def decide_native_io(service: Service, call: Call, arguments: Nothing) -> None:
    """A READ or WRITE with no open has met a share reservation or the grace period."""
    _permit_io_without_open(service, call.current, call.opcode == Op.WRITE)
    raise Restart


def _permit_io_without_open(service: Service, file: Object, writing: bool) -> None:
    service.opens.settle_denials(file, Share.WRITE if writing else Share.READ, time.monotonic())


@contextlib.asynccontextmanager
async def changing(service: Service, *files: Object) -> AsyncIterator[None]:
    """Surrounds a change to the files' data, attributes or names."""
    yield
