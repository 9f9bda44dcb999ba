"""The results as Markdown."""

import re
from collections.abc import Iterator

from fusionpy.bench.results import Measurement, Results, format_figure
from fusionpy.bench.workloads import WORKLOADS


def format_markdown(results: Results) -> str:
    return "".join(f"{line}\n" for line in _lines(results))


def _lines(results: Results) -> Iterator[str]:
    yield f"# fio sweep, {results.started}"
    yield ""
    if not results.complete:
        yield "**Incomplete:** the sweep stopped early."
        yield ""
    for warning in results.warnings:
        yield f"**Warning:** {_literal(warning)}."
        yield ""
    yield "| Workload | Clients | Unit | Measured | Reference | Measured / reference |"
    yield "|---|--:|---|--:|--:|--:|"
    yield from map(_row, results.measurements)
    yield ""
    yield (
        f"**Measured** with fio and direct I/O: {results.jobs} jobs in all, each at depth {results.depth} on its own "
        f"{results.file_mib:,} MiB file, for {results.seconds} s. Files that fit in the server's memory may be read "
        "from there. A row for N clients used the first N of these machines:"
    )
    yield ""
    for number, client in enumerate(results.clients, 1):
        yield f"{number}. {_literal(f'{client.name} ({client.fio_version}), {client.mount}')}"
    yield ""
    reference = results.reference
    yield f"**Reference:** {reference.source}, {reference.seconds} s for each figure, on {reference.hardware}."


def _row(measurement: Measurement) -> str:
    measured, reference = measurement.measured, measurement.reference
    comparison = (format_figure(reference), f"{measured / reference:.2f}") if reference else ("-", "-")
    title = WORKLOADS[measurement.workload].title
    return (
        f"| {' | '.join([title, str(measurement.clients), measurement.unit, format_figure(measured), *comparison])} |"
    )


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)
