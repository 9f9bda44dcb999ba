"""What a sweep found. These structures are the JSON output, so their field names are public."""

import msgspec

from fusionpy.bench.clients import Client
from fusionpy.bench.workloads import DEPTH, JOBS, REFERENCE_HARDWARE, REFERENCE_SECONDS, REFERENCE_SOURCE


class Measurement(msgspec.Struct, frozen=True):
    workload: str
    clients: int
    unit: str
    measured: float
    reference: float | None
    per_client: list[float]


class Reference(msgspec.Struct, frozen=True):
    source: str = REFERENCE_SOURCE
    hardware: str = REFERENCE_HARDWARE
    seconds: int = REFERENCE_SECONDS


class Results(msgspec.Struct, kw_only=True):
    started: str
    complete: bool = False
    jobs: int = JOBS
    depth: int = DEPTH
    seconds: int
    file_mib: int
    clients: list[Client]
    warnings: list[str]
    reference: Reference = Reference()
    measurements: list[Measurement] = []


def count_clients(count: int) -> str:
    return "1 client" if count == 1 else f"{count} clients"


def format_figure(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
