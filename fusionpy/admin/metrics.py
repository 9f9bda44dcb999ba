"""The Prometheus metrics. Their names are public. Every label has a bounded set of values."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from fusionpy._native.observe.counters import BUCKET_BOUNDS, Summary
from fusionpy.admin.status import delegations_by_kind, describe_pools
from fusionpy.admin.usage import UsageRecorder
from fusionpy.admin.view import TRANSPORT_NAMES, View, as_text
from fusionpy.cluster import replicas
from fusionpy.identity.accounts import NO_ID
from fusionpy.xdr.constants import Op, Status

# Each is its metric's name, the counter that it shows and its help.
_GAUGES = (
    ("sessions", "sessions", "Sessions."),
    ("slots", "slots", "Calls that all sessions may have under way at once."),
    ("open_files", "open_files", "Files that clients have open or delegated."),
    ("delegations", "delegations", "Delegations that clients hold."),
    ("locks", "lock_ranges", "Locked byte ranges."),
    ("lock_waiters", "lock_waiters", "Requests that wait for a lock."),
    ("grace_clients", "clients_awaited", "Clients that the grace period waits for; 0 outside it."),
    ("stuck_threads", "stuck_threads", "Pool threads that have waited for a volume for a second or more."),
    ("hot_memory_bytes", "hot_bytes", "Page cache that RDMA devices send from with no copy, once for each device."),
    ("audit_backlog_bytes", "audit_backlog_bytes", "Audit events that are not yet in the log."),
    ("audit_failing", "audit_is_failing", "1 while the audit log cannot be written."),
)
_COUNTERS = (
    ("pool_waits", "waits", "Times that a connection had to wait for a request or a buffer."),
    ("refused_calls", "refused_calls", "Calls that were told to try again because their volume hangs."),
    ("limited_calls", "paced_calls", "Calls that a limit has held back."),
    ("retransmissions", "replays", "Calls that a client sent again after they had run."),
    ("recalls", "recalls", "Delegations that the server has recalled."),
    ("revocations", "revocations", "Delegations taken from clients that were cut off or shut out."),
    ("syncs", "syncs", "Syncs of files and directories."),
    ("sync_failures", "failed_syncs", "Syncs that failed."),
    ("rdma_setup_failures", "rdma_failed_setups", "RDMA connections that could not be set up."),
    ("rdma_work_failures", "rdma_failed_work", "RDMA work requests that failed, not counting flushes."),
    ("hot_memory_refusals", "hot_refusals", "Times that an RDMA device would not register page cache."),
    ("audit_dropped_events", "audit_dropped", "Audit events that were lost."),
    ("snapshots_dropped", "snapshots_dropped", "Snapshots that were deleted because their volume was nearly full."),
    ("kerberos_failures", "gss_failed_setups", "Kerberos tickets that were refused."),
    ("tls_handshakes", "tls_handshakes", "TLS handshakes that succeeded."),
    ("tls_failures", "tls_failures", "TLS handshakes and connections that failed."),
)
# In the order of the usage history's figures.
_USER_COUNTERS = (
    ("user_operations", "Calls on an export, by each of the users who were active last."),
    ("user_read_bytes", "File data that each of those users has read."),
    ("user_written_bytes", "File data that each of those users has written."),
)
_BUCKETS = (*(str(bound / 1e6) for bound in BUCKET_BOUNDS), "+Inf")
_ALWAYS_TIMED = (Op.READ, Op.WRITE, Op.COMMIT)

_Samples = Iterable[tuple[Iterable[str], float]]


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily], name: str, text: str, labels: str, samples: _Samples
) -> Metric:
    family = kind(f"fusionpy_{name}", text, labels=labels.split())
    for values, value in samples:
        family.add_metric(list(values), value)
    return family


def _gauge(name: str, text: str, labels: str, samples: _Samples) -> Metric:
    return _family(GaugeMetricFamily, name, text, labels, samples)


def _counter(name: str, text: str, labels: str, samples: _Samples) -> Metric:
    return _family(CounterMetricFamily, name, text, labels, samples)


def _labelled(figures: Mapping[str, float]) -> _Samples:
    return (([label], value) for label, value in figures.items())


class ServerCollector(Collector):
    """Collect on the front end."""

    def __init__(
        self, view: View, usage: UsageRecorder, version: str, last_health: Callable[[], dict[str, Any] | None]
    ) -> None:
        self._view = view
        self._usage = usage
        self._version = version
        self._last_health = last_health

    def collect(self) -> Iterator[Metric]:
        # Only a server with Kerberos has its counters.
        counters, summary = {"gss_failed_setups": 0} | self._view.counters(), Summary()
        yield _gauge("build_info", "The release that runs.", "version", [([self._version], 1)])
        yield from _operations(counters, summary)
        yield from self._bytes(summary)
        yield from _users(self._usage)
        yield _durations(summary)
        yield from self._network()
        yield from self._snapshots()
        yield self._expiries()
        yield from _replicas()
        yield from _pools(describe_pools(counters))
        yield from _health((self._last_health() or {}).get("checks", ()))
        by_kind = _labelled(delegations_by_kind(counters))
        yield _gauge("delegations_by_kind", "Delegations that clients hold.", "kind", by_kind)
        for name, counter, text in _GAUGES:
            yield _gauge(name, text, "", [((), counters[counter])])
        for name, counter, text in _COUNTERS:
            yield _counter(name, text, "", [((), counters[counter])])
        failures = sum(
            count for key, count in counters.items() if key.startswith("identity.") and key.endswith(".failures")
        )
        yield _counter("directory_failures", "Look-ups of users and groups that failed.", "", [((), failures)])

    def _bytes(self, summary: Summary) -> Iterator[Metric]:
        # Id 0 stands for the exports that have no counters of their own.
        rows = [
            ([path, transport], moved)
            for export_id, path in (self._view.export_paths() | {0: ""}).items()
            for transport in ("rdma", "tcp")
            if (moved := summary.moved(export_id, transport == "rdma")) and (export_id or any(moved))
        ]
        for direction, word in enumerate(("read", "written")):
            samples = ((labels, moved[direction]) for labels, moved in rows)
            text = f"File data that clients have {word}. Past the 1,023rd export since the start, export is empty."
            yield _counter(f"{word}_bytes", text, "export transport", samples)

    def _snapshots(self) -> Iterator[Metric]:
        schedules = self._view.snapshots.schedules()
        missed = (([as_text(export.path)], trouble is not None) for export, _, trouble in schedules)
        yield _gauge(
            "snapshot_missed", "1 while an export's scheduled snapshot has failed or is late.", "export", missed
        )
        times = (([as_text(export.path)], progress.last) for export, progress, _ in schedules if progress.last)
        yield _gauge("snapshot_timestamp_seconds", "When its last scheduled snapshot was begun.", "export", times)

    def _expiries(self) -> Metric:
        credentials = self._view.tls.credentials
        ends = {each.setting: each.at for each in (credentials.expiries() if credentials else ())}
        text = "When the first certificate or revocation list expires, in each file of the [tls] table as last loaded."
        return _gauge("tls_expiry_timestamp_seconds", text, "file", _labelled(ends))

    def _network(self) -> Iterator[Metric]:
        listeners = dict.fromkeys(("rdma", "tcp"), 0)
        for endpoint in self._view.endpoints():
            name = TRANSPORT_NAMES[endpoint.transport]
            listeners[name] = listeners.get(name, 0) + 1
        clients, now = {"active": 0, "expired": 0}, time.monotonic()
        for client in self._view.clients:
            clients["expired" if self._view.clients.has_expired(client, now) else "active"] += client.is_confirmed
        yield _gauge("listeners", "Addresses on which the server listens.", "transport", _labelled(listeners))
        yield _gauge("connections", "Open connections.", "transport", _labelled(self._view.connection_counts()))
        yield _gauge("clients", "Clients, by whether their leases are active or expired.", "state", _labelled(clients))


def _operations(counters: dict[str, int], summary: Summary) -> Iterator[Metric]:
    done = {key.removeprefix("op."): count for key, count in counters.items() if key.startswith("op.")}
    yield _counter("operations", "NFS operations, whatever their result.", "operation", _labelled(done))
    failures = summary.failures()
    by_name = {status.name: failures[status] for status in Status if status}
    text = "NFS operations that ended with a status other than OK. Some, such as NOENT and DELAY, are everyday."
    yield _counter("errors", text, "status", _labelled(by_name))


def _users(usage: UsageRecorder) -> Iterator[Metric]:
    users = [
        ([str(uid), usage.name_of(uid) or str(uid)], figures)
        for uid, figures in usage.recent_users.items()
        if uid != NO_ID
    ]
    for index, (name, text) in enumerate(_USER_COUNTERS):
        yield _counter(name, text, "uid user", ((labels, figures[index]) for labels, figures in users))
    yield _gauge("usage_failing", "1 while usage cannot be stored.", "", [((), bool(usage.failure))])


def _replicas() -> Iterator[Metric]:
    """All of the host's, since a host that serves nothing has no metrics and its peer must speak for it."""
    found = replicas.running().values()
    states = [state for state in replicas.State if state is not replicas.State.STOPPED]
    counts = (([state], sum(each.state is state for each in found)) for state in states)
    yield _gauge("replicas", "This host's DRBD devices: ok, behind, cut_off or disk_failed.", "state", counts)
    lag = sum(each.out_of_sync_bytes for each in found)
    yield _gauge("replica_out_of_sync_bytes", "What their replicas are known to lack.", "", [((), lag)])


def _durations(summary: Summary) -> Metric:
    text = "Time from taking a call in to having its reply, by its main operation. It leaves out the network."
    family = HistogramMetricFamily("fusionpy_call_duration_seconds", text, labels=["operation"])
    for op in Op:
        calls, nanoseconds = summary.durations(0 if op == Op.ILLEGAL else op)
        if any(calls) or op in _ALWAYS_TIMED:
            family.add_metric(
                [op.name], list(zip(_BUCKETS, itertools.accumulate(calls), strict=True)), nanoseconds / 1e9
            )
    return family


def _pools(pools: dict[str, dict[str, int]]) -> Iterator[Metric]:
    for figure, text in (
        ("size", "The threads, requests or buffers in a pool."),
        ("in_use", "Those of a pool that are in use."),
        ("queued", "Jobs that wait for a pool's threads."),
    ):
        samples = (([name], pool[figure]) for name, pool in pools.items() if figure in pool)
        yield _gauge(f"pool_{figure}", text, "pool", samples)


def _health(checks: Iterable[dict[str, Any]]) -> Iterator[Metric]:
    for name, field, text in (
        (
            "healthy",
            "healthy",
            "1 if an export, the state directory or the audit directory passed the last health check.",
        ),
        ("check_seconds", "seconds", "How long its volume took over that check."),
        ("size_bytes", "size_bytes", "The size of its volume, or its quota."),
        ("free_bytes", "free_bytes", "The space that is left there."),
    ):
        samples = (([check["kind"], check["path"]], check[field]) for check in checks if check[field] is not None)
        yield _gauge(f"folder_{name}", text, "kind path", samples)
