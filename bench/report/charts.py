"""The SVG charts. Each is None if the results lack its part."""

from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..servers import BASELINE, SUBJECT
from .markdown import cell
from .results import Results
from .tables import CPU, RATE, against_baseline, sweep_rate

COLOURS = {SUBJECT: "#0072b2", BASELINE: "#d55e00"}
WIDTH_INCHES = 9
# Text stays text, and the same results give the same file.
SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "fusionpy"}


def _figure(height_inches: float) -> Figure:
    return Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")


def _finish(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)


def workloads(results: Results) -> Figure | None:
    names = [name for name in results.values("workload", "workload_name") if against_baseline(results, name, RATE)]
    if not names:
        return None
    figure = _figure(1 + 0.3 * len(names))
    panels = ((RATE, 1, "Speed, times Ganesha"), (CPU, 100, "CPU per operation, % of Ganesha's"))
    for axes, (measure, scale, title) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        values = [against_baseline(results, name, measure, scale) for name in names]
        bars = axes.barh(names, values, color=COLOURS[SUBJECT])
        axes.bar_label(bars, map(cell, values), padding=3, bbox={"color": "white", "pad": 0})
        axes.axvline(scale, color=COLOURS[BASELINE], linestyle="--", zorder=0)
        axes.margins(x=0.12)
        _finish(axes, title)
    figure.axes[0].invert_yaxis()
    return figure


def sweep(results: Results) -> Figure | None:
    names = results.values("sweep", "workload_name")
    if not names:
        return None
    figure, lines = _figure(4.8), {}
    # A read and its write share a column.
    columns = (len(names) + 1) // 2
    for index, name in enumerate(names):
        axes, (measure, unit) = figure.add_subplot(2, columns, index % 2 * columns + index // 2 + 1), sweep_rate(name)
        for server, colour in COLOURS.items():
            for cache, style in (("warm", "o-"), ("cold", "s--")):
                entries = results.select("sweep", workload_name=name, server_name=server, cache=cache)
                if points := sorted((entry.params["clients"], entry.figures[measure]) for entry in entries):
                    (lines[f"{server}, {cache}"],) = axes.plot(*zip(*points, strict=True), style, color=colour, ms=4)
        _count_clients(axes, results.values("sweep", "clients"))
        _finish(axes, f"{name}, {unit}")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=len(lines), frameon=False)
    return figure


def clients(results: Results) -> Figure | None:
    names = results.values("clients", "workload_name")
    if not names:
        return None
    figure = _figure(2.6)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        entries = results.select("clients", workload_name=name)
        points = sorted((entry.params["clients"], entry.figures[CPU]) for entry in entries)
        axes.plot(*zip(*points, strict=True), "o-", color=COLOURS[SUBJECT])
        _count_clients(axes, results.values("clients", "clients"))
        _finish(axes, f"{name}, CPU µs per operation")
    return figure


def _count_clients(axes: Axes, counts: list[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(counts, map(cell, counts))
    axes.minorticks_off()
    axes.set_xlabel("Clients")
    axes.set_ylim(0, 1.1 * axes.dataLim.ymax)


# By name: the text for readers who cannot see it, and its maker.
CHARTS: dict[str, tuple[str, Callable[[Results], Figure | None]]] = {
    "workloads": ("Speed and CPU per operation beside Ganesha", workloads),
    "sweep": ("Throughput by number of clients, warm and cold", sweep),
    "clients": ("CPU per operation by number of clients", clients),
}


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context(SVG_SETTINGS):
        figure.savefig(path, metadata={"Date": None})
