"""What native steps ask of the front end. The operation then runs again, unless the errand raises its failure."""

from collections.abc import Awaitable, Callable

from fusionpy._native.protocol.calls import Call
from fusionpy.nfs.service import Service

ERRANDS: dict[int, Callable[[Service, Call], Awaitable[None]]] = {}
