"""The table that ends a run."""

from collections.abc import Iterator

from .generator import Figures
from .servers import BASELINE

# By workload, then by server.
Results = dict[str, dict[str, Figures]]

_ROW = "{:16} {:9} {:>10} {:>10} {:>10} {:>8} {:>8}"


def format_table(results: Results) -> Iterator[str]:
    yield _ROW.format("workload", "server", "ops/s", f"x {BASELINE}", "CPU us/op", "p50 us", "p99 us")
    for workload, servers in results.items():
        baseline = servers.get(BASELINE)
        for server, (rate, cpu, p50, p99) in servers.items():
            ratio = f"{rate / baseline.operations_per_second:.2f}" if baseline else "-"
            yield _ROW.format(workload, server, f"{rate:,.0f}", ratio, f"{cpu:.2f}", f"{p50:.0f}", f"{p99:.0f}")
