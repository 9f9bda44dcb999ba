"""What the server does once a second."""

import asyncio
import itertools
import os
import time

from fusionpy._native.support import heap
from fusionpy._native.transport import verbs
from fusionpy._native.vfs import change_attribute, durability
from fusionpy.logs import throttled_logger
from fusionpy.nfs4.revoking import revoke_overdue_delegations
from fusionpy.nfs4.service import Service
from fusionpy.rpc.closures import report_closures
from fusionpy.state import summaries
from fusionpy.vfs import lease_break

logger = throttled_logger(__name__)

# Rarely enough that a client that opens and closes all day costs few writes.
_RECORD_SECONDS = 10
_TRIM_SECONDS = 10


async def keep_time(service: Service) -> None:
    for second in itertools.count(1):
        await asyncio.sleep(1)
        now = time.monotonic()
        service.grace.check_time(now)
        revoke_overdue_delegations(service)
        service.audit.note_expired(client.id for client in service.clients if service.clients.has_expired(client, now))
        service.clients.sweep(now)
        # While the disk fails, a client that keeps its record need not wait for a new one.
        if second % _RECORD_SECONDS == 0 and not service.records.failure:
            forget_idle_clients(service)
        service.records.catch_up()


async def keep_summaries(service: Service) -> None:
    while True:
        await asyncio.sleep(summaries.REVIEW_SECONDS)
        await service.summaries.review(service.grace.awaited)


async def keep_delegations_protected(service: Service) -> None:
    """None is granted while a local writer could overtake its holder. This recalls those that are out."""
    watcher, was_protected = service.recalls.watcher, True
    needed = watcher.break_seconds_needed
    while True:
        is_protected = watcher.allow_delegations_if_protected()
        if was_protected and not is_protected:
            logger.warning("no delegations: %s is under %d s; %s", lease_break.NAME, needed, lease_break.remedy(needed))
            await service.recalls.recall_all()
        elif is_protected and not was_protected:
            logger.info("delegations are granted again: %s is long enough", lease_break.NAME)
        was_protected = is_protected
        await asyncio.sleep(1)


def forget_idle_clients(service: Service) -> None:
    """A client with nothing to reclaim should not hold up the next grace period."""
    for client in service.clients:
        if client.native.has_reclaimed and client.native.drop_record_if_idle():
            service.records.discard(client.owner, lost=())


async def give_back_memory() -> None:
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(heap.trim)


async def remove_idle_watches() -> None:
    while True:
        await asyncio.sleep(1)
        await asyncio.to_thread(change_attribute.remove_idle_watches)


async def report_native_faults() -> None:
    """The native threads never log. They count, and this reports."""
    before = verbs.counters() | durability.counters()
    while True:
        await asyncio.sleep(1)
        now = verbs.counters() | durability.counters()
        if failed := now["rdma_failed_setups"] - before["rdma_failed_setups"]:
            cause = os.strerror(verbs.last_setup_errno())
            logger.error("%d RDMA connections could not be set up: %s; check ulimit -l", failed, cause)
        if failed := now["failed_syncs"] - before["failed_syncs"]:
            logger.error("%d syncs failed, so clients will resend what they can; check the disks", failed)
        report_closures()
        before = now
