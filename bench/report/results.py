"""Benchmark results, as the tables and charts look them up."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Entry:
    node_id: str
    params: dict[str, Any]
    figures: dict[str, Any]

    @property
    def test(self) -> str:
        return self.node_id.partition("[")[0].rpartition("::")[2].removeprefix("test_")

    @property
    def case(self) -> str:
        return self.node_id.partition("[")[2].removesuffix("]")

    @property
    def is_guest(self) -> bool:
        return "guest" in Path(self.node_id.partition("::")[0]).parts


@dataclass
class Results:
    entries: list[Entry]
    # Each file's fields other than its benchmarks.
    runs: list[dict[str, Any]] = field(default_factory=list)

    def select(self, test: str, **params: object) -> list[Entry]:
        """The host's entries of one test that have these parameters."""
        entries = (entry for entry in self.entries if entry.test == test and not entry.is_guest)
        return [entry for entry in entries if params.items() <= entry.params.items()]

    def values(self, test: str, parameter: str, **params: object) -> list[Any]:
        return list(dict.fromkeys(entry.params[parameter] for entry in self.select(test, **params)))

    def figure(self, test: str, name: str, **params: object) -> float | None:
        return next((entry.figures.get(name) for entry in self.select(test, **params)), None)


def load(paths: Iterable[Path]) -> Results:
    """Where files have the same benchmark, the last one counts."""
    entries: dict[str, Entry] = {}
    runs = []
    for path in paths:
        try:
            run = json.loads(path.read_text())
            for saved in run.pop("benchmarks"):
                entries[saved["fullname"]] = Entry(saved["fullname"], saved["params"] or {}, saved["extra_info"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is not a run saved by pytest-benchmark") from error
        runs.append(run)
    # A benchmark that failed has no figures.
    return Results([entry for entry in entries.values() if entry.figures], runs)
