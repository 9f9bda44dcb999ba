"""The results as charts. Only this module needs matplotlib."""

import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fusionpy.bench.results import Results, format_figure
from fusionpy.bench.workloads import REFERENCE_CLIENTS, WORKLOADS, Workload

_MEASURED_COLOUR = "#1f6fb2"
_REFERENCE_COLOUR = "#b5b5b5"
_BAR_WIDTH = 0.42


def draw_charts(results: Results, path: Path) -> None:
    """One panel for each workload, with reads above writes. A count of clients that was not run has no bar."""
    figure = Figure(figsize=(17, 9), layout="constrained")
    for axes, workload in zip(figure.subplots(2, 4).T.flat, WORKLOADS.values(), strict=True):
        _draw_panel(axes, workload, results)
    kinds = {
        f"NFS {mount.nfs.version} over {mount.nfs.transport.upper()}" if mount.nfs else f"{mount.file_system}, NOT NFS"
        for mount in (client.mount for client in results.clients)
    }
    figure.legend(
        handles=[
            Patch(color=_MEASURED_COLOUR, label=f"Measured: {'; '.join(sorted(kinds))}"),
            Patch(color=_REFERENCE_COLOUR, label="Reference"),
        ],
        loc="outside upper right",
    )
    figure.suptitle(
        f"fio, direct I/O, {results.jobs} jobs at depth {results.depth}, {results.seconds} s each, {results.started}"
        + ("" if results.complete else " (incomplete)")
    )
    note = f"Reference: {results.reference.source}, on {results.reference.hardware}."
    figure.supxlabel(textwrap.fill(note, 170), fontsize="medium")
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Axes, workload: Workload, results: Results) -> None:
    measured = {each.clients: each.measured for each in results.measurements if each.workload == workload.name}
    reference = dict(zip(REFERENCE_CLIENTS, workload.reference_figures, strict=True))
    counts = sorted({*measured, *reference})
    for figures, side, colour in ((measured, -1, _MEASURED_COLOUR), (reference, 1, _REFERENCE_COLOUR)):
        places = [counts.index(count) + side * _BAR_WIDTH / 2 for count in figures]
        bars = axes.bar(places, list(figures.values()), _BAR_WIDTH, color=colour)
        axes.bar_label(bars, [format_figure(figure) for figure in figures.values()], fontsize="x-small")
    axes.set_xticks(range(len(counts)), [str(count) for count in counts])
    axes.set(title=workload.title, xlabel="Clients", ylabel=workload.unit)
    axes.spines[["top", "right"]].set_visible(False)
