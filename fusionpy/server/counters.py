"""Every gauge and counter, in one dictionary."""

from fusionpy._native.nfs4 import sessions, slots
from fusionpy._native.observe import counters
from fusionpy._native.observe.audit import aggregates, backlog, replies
from fusionpy._native.rpc import pacing
from fusionpy._native.state import clients, fair_shares, stateids
from fusionpy._native.transport import balance, card, hot_memory, threads, tls, verbs
from fusionpy._native.vfs import durability, files, page_cache, pools, read_ahead, trees
from fusionpy.nfs4.service import Service
from fusionpy.nfs4.table import TABLE

_NATIVE_PARTS = (
    *(threads, tls, balance, card, verbs, hot_memory, pacing, sessions, slots, clients, fair_shares, stateids),
    *(trees, pools, files, durability, page_cache, read_ahead, backlog, replies, aggregates, counters),
)


def snapshot(service: Service) -> dict[str, int]:
    """Call on the front end's thread."""
    by_thread = threads.operation_counts() + pools.operation_counts()
    figures = {f"op.{op.name}": sum(counts[op] for counts in by_thread) for op in TABLE}
    for part in _NATIVE_PARTS:
        figures |= part.counters()
    figures |= service.name_service.counters() | service.host_names.counters()
    if service.authenticator:
        figures |= service.authenticator.counters()
    return figures | {
        "clients": len(service.clients),
        "clients_awaited": len(service.grace.awaited),
        "recalls": service.recalls.begun,
        "revocations": service.recalls.revoked,
        "removed_files": len(service.unlinked),
        "homes_made": service.homes.made,
        "snapshots_dropped": service.snapshots.dropped,
        "locked_files": len(service.locks.files),
        "lock_ranges": service.locks.range_counts.total(),
        "lock_waiters": service.locks.waiter_count,
    }
