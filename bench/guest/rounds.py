"""Gives pytest-benchmark times that were taken inside the guest, and keeps the figures for the closing table."""

import statistics
from collections.abc import Callable, Iterator

from pytest_benchmark.fixture import BenchmarkFixture

Figures = dict[str, float]
# By group, then by what served the files.
Results = dict[str, dict[str, Figures]]


class GuestClock:
    """A timer that each round moves on by what the guest measured, which leaves out set-up and checks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def read(self) -> float:
        return self.seconds


CLOCK = GuestClock()


class Rounds:
    def __init__(self, benchmark: BenchmarkFixture, count: int, long_count: int, results: Results) -> None:
        self._benchmark = benchmark
        self._count = count
        self._long_count = long_count
        self._results = results

    def measure(
        self,
        group: str,
        source: str,
        run: Callable[[], tuple[float, Figures]],
        settings: dict[str, int | str],
        is_long: bool = False,
    ) -> None:
        """`run` does one round, and returns its time and its figures."""
        rounds: list[Figures] = []

        def run_round() -> None:
            seconds, figures = run()
            CLOCK.seconds += seconds
            rounds.append(figures)

        self._benchmark.group = f"emulated {group}"
        self._benchmark.pedantic(run_round, rounds=self._long_count if is_long else self._count)
        medians = {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}
        self._benchmark.extra_info.update(emulated=True, source=source, **settings, **medians)
        self._results.setdefault(group, {})[source] = medians


def format_results(results: Results) -> Iterator[str]:
    for group, sources in results.items():
        for source, figures in sources.items():
            listed = "  ".join(f"{name} {figure:,.2f}" for name, figure in figures.items())
            yield f"{group:18} {source:11} {listed}"
