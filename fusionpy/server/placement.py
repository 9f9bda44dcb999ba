"""Puts the protocol threads on the NUMA nodes of the RDMA cards."""

import contextlib
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple


class Place(NamedTuple):
    node: int
    cores: frozenset[int]


def plan(thread_count: int, usable_cores: Set[int], sysfs: Path = Path("/sys")) -> list[Place | None]:
    """Waits. The threads take turns among the cards' nodes. None leaves a thread to the scheduler."""
    places = []
    for node in sorted(_nodes_with_active_cards(sysfs)):
        with contextlib.suppress(OSError):
            cores = _read_core_list(sysfs / f"devices/system/node/node{node}/cpulist")
            places.append(Place(node, frozenset(cores & usable_cores)))
    # Threads that share a core would lose more than nearness gains.
    if not places or any(len(place.cores) * len(places) < thread_count for place in places):
        return [None] * thread_count
    return [places[index % len(places)] for index in range(thread_count)]


def _nodes_with_active_cards(sysfs: Path) -> set[int]:
    nodes = set()
    for card in sysfs.glob("class/infiniband/*"):
        # A software device has no node, and any device may be removed meanwhile.
        with contextlib.suppress(OSError):
            if any("ACTIVE" in state.read_text() for state in card.glob("ports/*/state")):
                nodes.add(int((card / "device/numa_node").read_text()))
    return nodes - {-1}


def _read_core_list(path: Path) -> set[int]:
    spans = [span.split("-") for span in path.read_text().replace(",", " ").split()]
    return {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}
