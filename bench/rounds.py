"""Runs a benchmark's rounds under pytest-benchmark, so that its saved runs and comparisons cover them all."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from .generator import Figures


class CostClock:
    """A timer for pytest-benchmark that each round moves on by its cost, which is mostly its time per operation.

    Most rounds last equally long, so real time would say nothing. With this clock the OPS column
    counts NFS operations, and --benchmark-compare compares their rates.
    """

    def __init__(self) -> None:
        self._seconds = 0.0

    def advance(self, cost: float) -> None:
        self._seconds += cost

    def read(self) -> float:
        return self._seconds


CLOCK = CostClock()

# For each module's pytestmark. The generator has its own time-outs, and the options decide how long a run takes.
MARKS = [pytest.mark.timeout(0), pytest.mark.benchmark(timer=CLOCK.read)]


def seconds_per_operation(figures: Figures) -> float:
    return 1 / figures["operations_per_second"]


@dataclass(frozen=True)
class Rounds:
    benchmark: BenchmarkFixture
    count: int
    long_count: int
    seconds: float

    def measure(
        self,
        group: str,
        one_round: Callable[[], Figures],
        *,
        long: bool = False,
        cost: Callable[[Figures], float] = seconds_per_operation,
    ) -> Figures:
        """Store each figure's median in `extra_info`, and return them."""
        rounds: list[Figures] = []

        def run() -> None:
            rounds.append(one_round())
            CLOCK.advance(cost(rounds[-1]))

        self.benchmark.group = group
        self.benchmark.pedantic(run, rounds=self.long_count if long else self.count)
        medians = {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}
        self.benchmark.extra_info.update(medians)
        return medians
