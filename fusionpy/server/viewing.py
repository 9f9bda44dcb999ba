"""Shows a server to the administrator's commands."""

from collections.abc import Callable

from fusionpy.admin.view import View
from fusionpy.config import Config
from fusionpy.nfs4.service import Service
from fusionpy.rpc.arrivals import Arrivals
from fusionpy.rpc.listeners import Listeners
from fusionpy.server import counters
from fusionpy.smb.samba import Samba
from fusionpy.vfs.tree import Served


def view_of(
    config: Callable[[], Config],
    service: Service,
    served: Served,
    listeners: Listeners,
    arrivals: Arrivals,
    samba: Samba,
) -> View:
    reporters = (service.records.problem, service.audit.problem)
    return View(
        config=config,
        roots=lambda: served.roots,
        awaited=lambda: served.awaited,
        counters=lambda: counters.snapshot(service),
        endpoints=lambda: listeners.endpoints,
        admitted=lambda: arrivals.admission.entries,
        rdma_problems=listeners.rdma_problems,
        peers=service.peers,
        tls=service.tls,
        name_service=service.name_service,
        clients=service.clients,
        is_recalled=service.recalls.is_recalled,
        locks=service.locks,
        grace=service.grace,
        records=service.records,
        snapshots=service.snapshots,
        samba=samba,
        problems=lambda: [
            *filter(None, (report() for report in reporters)),
            *service.snapshots.problems(),
            *samba.problems(),
        ],
        audit_directory=lambda: config().audit.directory if service.audit.is_running else None,
    )
