"""Every gauge and counter of the native parts, in one dictionary."""

from fusionpy._native.protocol import sessions, stateids
from fusionpy._native.transport import threads, verbs
from fusionpy._native.vfs import durability, files, pools
from fusionpy.nfs.table import TABLE


def snapshot() -> dict[str, int]:
    by_thread = threads.operation_counts() + pools.operation_counts()
    figures = {f"op.{op.name}": sum(counts[op] for counts in by_thread) for op in TABLE}
    for part in (threads, verbs, pools, sessions, stateids, files, durability):
        figures |= part.counters()
    return figures
