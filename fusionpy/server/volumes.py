"""The periodic tasks that concern volumes. None of them lets a volume that hangs hold up another."""

import asyncio
import functools

from fusionpy._native.nfs4.failed_volumes import is_on_failed_volume
from fusionpy._native.nfs4.routing import TIMEOUT
from fusionpy._native.transport import threads
from fusionpy._native.vfs import eviction, pools
from fusionpy.admin.health import REMOUNT, SHUT_DOWN
from fusionpy.errors import printable
from fusionpy.logs import throttled_logger
from fusionpy.nfs4.service import Service
from fusionpy.vfs.tree import Served

logger = throttled_logger(__name__)

_IDLE_FILE_SECONDS = 5
_REVIEW_SECONDS = 0.25
_ROOM_SECONDS = 10
# Well beyond a long sync on a busy disk.
_REPORTED_SECONDS = 30


async def close_idle_files(service: Service) -> None:
    sweeping: set[int] = set()

    def on_swept(volume: int, sweep: object) -> None:
        sweeping.remove(volume)

    while True:
        await asyncio.sleep(1)
        for volume in await asyncio.to_thread(eviction.volumes_with_idle_files, _IDLE_FILE_SECONDS) - sweeping:
            sweeping.add(volume)
            sweep = service.data_workers.run_unrefused(volume, eviction.evict_idle, _IDLE_FILE_SECONDS, volume)
            sweep.add_done_callback(functools.partial(on_swept, volume))


async def prepare_for_full_volumes(service: Service, served: Served) -> None:
    while True:
        await asyncio.sleep(_ROOM_SECONDS)
        service.unlinked.prepare(served.roots)
        # A removal that was given a link may have failed before it got to the file again.
        service.unlinked.review_all()


async def leave_unexported(served: Served) -> None:
    while True:
        await asyncio.sleep(1)
        served.free_replaced(threads.calls_ended_before())
        await asyncio.to_thread(served.leave_volumes)


async def report_failed_volumes(served: Served) -> None:
    reported: set[str] = set()
    while True:
        await asyncio.sleep(1)
        failed = {export.path for export, root in served.roots.items() if is_on_failed_volume(root)}
        for path in failed - reported:
            logger.error("%s: %s; %s", printable(path), SHUT_DOWN, REMOUNT)
        reported = failed


async def isolate_stuck_volumes(service: Service, served: Served) -> None:
    """Even with one volume: its stuck writes would hold the slots and buffers that its reads need."""
    reported: set[int] = set()
    while True:
        await asyncio.sleep(_REVIEW_SECONDS)
        paths = {root.volume: export.path for export, root in served.roots.items()}
        _isolate(service)
        stuck = pools.stuck_volumes()
        for workers in (service.workers, service.data_workers):
            stuck |= {volume: max(age, stuck.get(volume, 0)) for volume, age in workers.stuck_volumes().items()}
        hung = {volume for volume in paths if stuck.get(volume, 0) >= _REPORTED_SECONDS}
        for volume in hung - reported:
            logger.error(
                "the volume of %s has kept a call waiting for %d s; check its disks, or thaw it",
                printable(paths[volume]),
                stuck[volume],
            )
        for volume in (reported - hung) & paths.keys():
            logger.info("the volume of %s answers again", printable(paths[volume]))
        reported = hung


def _isolate(service: Service) -> None:
    service.workers.refuse_where_stuck(TIMEOUT)
    service.data_workers.refuse_where_stuck(TIMEOUT)
    try:
        pools.isolate_stuck_volumes()
    except OSError as error:
        logger.error("a slow volume holds up the others: cannot start threads: %s; raise TasksMax", error.strerror)
