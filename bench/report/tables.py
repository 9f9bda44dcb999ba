"""The tables of the host's benchmarks. Each is empty if the results lack its part."""

from collections.abc import Callable
from functools import partial

from ..servers import BASELINE, SUBJECT
from .markdown import table
from .results import Results

RATE, CPU = "operations_per_second", "cpu_us_per_operation"

HEADINGS = {
    "again_cpu_seconds_per_gib": "Serving it again, CPU s/GiB",
    "allowed_per_second": "Allowed, ops/s",
    "alone_p99_us": "p99 alone, µs",
    "alone_percent": "Speed, % of alone",
    "cache": "Cache",
    "case": "Case",
    "checkpoint_mib_per_second": "Checkpoint, MiB/s",
    "checkpoint_percent": "Checkpoint resident, %",
    "cipher_us": "AES-GCM",
    "clients": "Clients",
    "commit_longest_ms": "Longest COMMIT, ms",
    "commit_median_ms": "Median COMMIT, ms",
    "copied_us": "Plain, copied",
    "cost_percent": "CPU per operation, % of unaudited",
    "cpu_percent": "CPU, % of a core",
    "cpu_seconds_per_gib": "CPU s/GiB",
    "cpu_us_per_operation": "CPU µs/op",
    "device_reads_per_byte": "Read from disk / size",
    "export": "Streams' export",
    "file_mib": "File, MiB",
    "files": "Files",
    "krb5p_us": "krb5p",
    "limit_percent": "% of the limit",
    "memory_limit_mib": "Memory limit, MiB",
    "mib_per_client": "MiB per client",
    "mib_per_second": "MiB/s",
    "model_after_percent": "Model resident after, %",
    "model_before_percent": "Model resident before, %",
    "neighbour_mib_per_second": "Neighbour, MiB/s",
    "neighbour_name": "Beside",
    "neighbour_percent": "Neighbour, % of its speed alone",
    "operations_per_second": "Ops/s",
    "p50_us": "p50, µs",
    "p99_us": "p99, µs",
    "pool": "Files",
    "reader": "Read by",
    "resident_mib": "Resident, MiB",
    "scan_mib_per_second": "Scan, MiB/s",
    "scan_percent": "Scan resident, %",
    "seconds": "Seconds",
    "server_name": "Server",
    "size": "Usual size",
    "speed_error_percent": "Standard error",
    "speed_percent": "Speed, % of unaudited",
    "spliced_us": "Plain",
    "spread_percent": "Spread, %",
    "tenfold": "At ten times it",
    "tls_to_parts": "TLS / (copied + AES-GCM)",
    "tls_us": "TLS",
    "total_mib": "Written, MiB",
    "unit": "Unit",
    "usual": "At that size",
    "workload_name": "Workload",
}


def ratio(value: float | None, base: float | None, scale: float = 1) -> float | None:
    return scale * value / base if value is not None and base else None


def against_baseline(results: Results, workload: str, name: str, scale: float = 1) -> float | None:
    figure = partial(results.figure, "workload", name, workload_name=workload)
    return ratio(figure(server_name=SUBJECT), figure(server_name=BASELINE), scale)


def workloads(results: Results) -> str:
    headings = ["Workload", "Ops/s", "Speed, times Ganesha", "CPU µs/op", "CPU, % of Ganesha", "p99, µs", "Ganesha's"]
    rows = []
    for workload in results.values("workload", "workload_name"):
        figure = partial(results.figure, "workload", workload_name=workload)
        row = [workload]
        for name, scale in ((RATE, 1), (CPU, 100)):
            row += [figure(name, server_name=SUBJECT), against_baseline(results, workload, name, scale)]
        rows.append([*row, *(figure("p99_us", server_name=server) for server in (SUBJECT, BASELINE))])
    return table(headings, rows)


def sweep_rate(workload: str) -> tuple[str, str]:
    """The figure and its unit, as the lab gave them."""
    return (RATE, "IOPS") if workload.endswith("-4k") else ("mib_per_second", "MiB/s")


def sweep(results: Results, measure: Callable[[str], tuple[str, str]]) -> str:
    counts = sorted(results.values("sweep", "clients"))
    has_baseline = bool(results.select("sweep", server_name=BASELINE))
    rows = []
    keys = ("workload_name", "cache", "server_name")
    for case in dict.fromkeys(tuple(entry.params[key] for key in keys) for entry in results.select("sweep")):
        workload, cache, server = case
        name, unit = measure(workload)
        figure = partial(results.figure, "sweep", name, **dict(zip(keys, case, strict=True)))
        labels = [workload, cache, server if has_baseline else None, unit]
        rows.append([*labels, *(figure(clients=count) for count in counts)])
    clients = (f"{count} client{'s' * (count > 1)}" for count in counts)
    return table(["Workload", "Cache", "Server", "Unit", *clients], rows)


def sweep_summary(results: Results) -> str:
    """The sweep at its largest number of clients."""
    most = max(results.values("sweep", "clients"), default=0)
    rows = []
    for workload in results.values("sweep", "workload_name", server_name=SUBJECT, clients=most):
        figure = partial(results.figure, "sweep", workload_name=workload, server_name=SUBJECT, clients=most)
        rate, unit = sweep_rate(workload)
        figures = (figure(name, cache=cache) for name in (rate, "cpu_seconds_per_gib") for cache in ("warm", "cold"))
        rows.append([workload, unit, *figures])
    return table([f"{most} clients", "Unit", "Warm", "Cold", "Warm, CPU s/GiB", "Cold, CPU s/GiB"], rows)


def kerberos(results: Results) -> str:
    flavors = results.values("kerberos", "flavor")
    figure = partial(results.figure, "kerberos", CPU)
    rows = [
        [workload, *(figure(workload_name=workload, flavor=flavor) for flavor in flavors)]
        for workload in results.values("kerberos", "workload_name")
    ]
    return table([HEADINGS[CPU], *flavors], rows)


def listing(test: str, *columns: str) -> Callable[[Results], str]:
    """A table with a row for each case of a test. Columns are parameters or figures."""

    def make(results: Results) -> str:
        rows = [[(entry.params | entry.figures).get(name) for name in columns] for entry in results.select(test)]
        return table([HEADINGS[name] for name in columns], rows)

    return make


def growth(test: str) -> Callable[[Results], str]:
    """A table of how cost follows the column that the test is named after."""

    def make(results: Results) -> str:
        rows = []
        for workload in results.values(test, "workload_name"):
            cases = [entry.params | entry.figures for entry in results.select(test, workload_name=workload)]
            cases.sort(key=lambda case: case[test])
            rows += [[workload, int(case[test]), case[RATE], case[CPU], case[CPU] / cases[0][CPU]] for case in cases]
        return table(["Workload", HEADINGS[test], HEADINGS[RATE], HEADINGS[CPU], "CPU, times the fewest"], rows)

    return make


def snapshots(results: Results) -> str:
    names = ("seconds", "cpu_seconds", "space_mib", "resident_mib")
    rows = [
        [entry.params["pool"], step, *(entry.figures[f"{step}: {name}"] for name in names)]
        for entry in results.select("snapshot")
        for step in dict.fromkeys(key.partition(":")[0] for key in entry.figures)
    ]
    return table(["Files", "Snapshot", "Seconds", "CPU s", "Space, MiB", HEADINGS["resident_mib"]], rows)


_TRANSFER = ("mib_per_second", "cpu_seconds_per_gib")

TABLES: dict[str, Callable[[Results], str]] = {
    "workloads": workloads,
    "latency": listing("workload", "workload_name", "server_name", "p50_us", "p99_us"),
    "sweep": partial(sweep, measure=sweep_rate),
    "sweep-cpu": partial(sweep, measure=lambda workload: ("cpu_seconds_per_gib", "CPU s/GiB")),
    "sweep-summary": sweep_summary,
    "spread": listing("spread", "workload_name", "server_name", "spread_percent", "mib_per_second"),
    "neighbour": listing(
        "neighbour", "neighbour_name", "server_name", "p50_us", "p99_us", RATE, "neighbour_mib_per_second"
    ),
    "stall": listing("stall", "neighbour_name", "workload_name", "p50_us", "p99_us", RATE),
    "cold": listing("cold", "reader", *_TRANSFER, "again_cpu_seconds_per_gib"),
    "model": listing("model", "clients", "server_name", "file_mib", "device_reads_per_byte", "seconds", *_TRANSFER),
    "residency": listing(
        "residency",
        "export",
        "memory_limit_mib",
        "model_before_percent",
        "model_after_percent",
        "scan_percent",
        "checkpoint_percent",
        "scan_mib_per_second",
        "checkpoint_mib_per_second",
    ),
    "checkpoint": listing(
        "checkpoint", "server_name", "total_mib", *_TRANSFER, "commit_median_ms", "commit_longest_ms"
    ),
    "loader": listing("loader", "cache", "server_name", "files", RATE, "mib_per_second", CPU),
    "limit": listing("limit", "workload_name", "allowed_per_second", RATE, "limit_percent", "neighbour_percent"),
    "audit": listing("audit", "workload_name", "speed_percent", "speed_error_percent", "cost_percent"),
    "kerberos": kerberos,
    "encryption": listing("encryption", "spliced_us", "copied_us", "cipher_us", "tls_us", "tls_to_parts", "krb5p_us"),
    "clients": growth("clients"),
    "files": growth("files"),
    "snapshots": snapshots,
    "snapshot-load": listing("snapshot_load", "pool", "workload_name", RATE, "alone_percent", "p99_us", "alone_p99_us"),
    "state": listing("state", "case", "size", "unit", "usual", "tenfold"),
    "idle": listing("idle", "clients", "workload_name", "resident_mib", "mib_per_client", "cpu_percent"),
}
