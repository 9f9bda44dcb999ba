"""Clears other clients' state out of the way of I/O and of changes to a file."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator

from fusionpy._native.protocol.calls import Call
from fusionpy._native.vfs.objects import Object
from fusionpy.nfs.service import Restart, Service
from fusionpy.vfs.attributes import OpenCheck
from fusionpy.xdr.common import Nothing, Stateid
from fusionpy.xdr.constants import Op, Share, Status
from fusionpy.xdr.status import NfsError


def permit_io(service: Service, call: Call, stateid: Stateid, file: Object, *, writing: bool) -> OpenCheck:
    """Check the file's type and the stateid as READ or WRITE would. Return a check for a worker to repeat."""
    has_open = functools.partial(call.check_io_stateid, stateid, file, writing)
    if not has_open():
        _permit_io_without_open(service, file, writing)
    return has_open


async def decide_native_io(service: Service, call: Call, arguments: Nothing) -> None:
    """A READ or WRITE with no open has met a share reservation or the grace period.

    A delegation needs no decision: its lease refuses the WRITE's descriptor, which gives DELAY and a recall.
    """
    _permit_io_without_open(service, call.current, call.opcode == Op.WRITE)
    await service.records.written()
    raise Restart


def _permit_io_without_open(service: Service, file: Object, writing: bool) -> None:
    if service.grace.is_on:
        raise NfsError(Status.GRACE)
    service.opens.settle_denials(file, Share.WRITE if writing else Share.READ, time.monotonic())


@contextlib.asynccontextmanager
async def changing(service: Service, *files: Object | None) -> AsyncIterator[None]:
    """Surrounds a change to the files' data, attributes or names. None of them is delegated meanwhile."""
    present = [file for file in files if file is not None]
    with service.delegations.withheld(present):
        await service.recalls.clear(*present)
        # A client that was put out of the way must not reclaim after a crash as if nothing had changed.
        await service.records.written()
        yield
