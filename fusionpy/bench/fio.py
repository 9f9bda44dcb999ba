"""fio's command lines and its JSON report.

The commands name only plain files in the working directory, since fio gives ':', '$' and more a meaning in paths.
"""

import json
from collections.abc import Iterable

from fusionpy.bench.workloads import DEPTH, JOBS, MIB, Workload


def fill_command(file_size: int) -> list[str]:
    """Writes every job's file in full: a hole, or space that is only reserved, reads back without touching a disk."""
    return _command(range(JOBS), file_size, "--rw=write", f"--bs={MIB}", "--create_on_open=1")


def workload_command(workload: Workload, jobs: Iterable[int], file_size: int, seconds: float) -> list[str]:
    return _command(
        jobs,
        file_size,
        f"--rw={workload.pattern}",
        f"--bs={workload.block_size}",
        "--time_based",
        f"--runtime={round(seconds * 1000)}ms",
        "--allow_file_create=0",
    )


def operations_per_second(output: str, workload: Workload) -> float:
    """Raises ValueError unless `output` is the report of a run in which I/O was done and none failed."""
    try:
        # Notes may come before the report.
        report, _ = json.JSONDecoder().raw_decode(output, output.index("{\n"))
        (group,) = report["jobs"]
        error, rate = group["error"], float(group[workload.direction]["iops"])
    except (ValueError, KeyError, TypeError):
        raise ValueError("fio printed no report") from None
    if error or rate <= 0:
        raise ValueError(f"fio reported error {error}" if error else "fio completed no I/O")
    return rate


def _command(jobs: Iterable[int], file_size: int, *options: str) -> list[str]:
    return [
        "fio",
        "--output-format=json",
        "--eta=never",
        "--group_reporting",
        "--thread",
        "--exitall_on_error",
        "--ioengine=libaio",
        "--direct=1",
        "--fallocate=none",
        f"--iodepth={DEPTH}",
        f"--size={file_size}",
        *options,
        *(word for job in jobs for word in (f"--name=job-{job}", f"--filename=file-{job}")),
    ]
