"""The kernel's version and its limit on dirty pages, for doctor and for the start-up report."""

import os
from types import SimpleNamespace

import pytest
from support.machines import judged

from fusionpy.doctor import kernel
from fusionpy.server import host_limits, report

GIB = 1 << 30


@pytest.mark.parametrize(
    ("release", "start"),
    [
        ("5.4.0-150-generic", "problem: Linux 5.4.0-150-generic is too old -> upgrade to 5.12"),
        ("6.8.0-45-generic", "warning: on Linux 6.8.0-45-generic a read that misses the cache"),
        ("6.12.0", "ok"),
        ("7.0", "ok"),
    ],
)
def test_the_version(machine, release, start):
    machine.write("proc/sys/kernel", {"osrelease": release})
    assert judged(kernel.examine(machine))["kernel.version"].startswith(start)


@pytest.mark.parametrize(("gib", "verdict"), [(30, "ok"), (31, "warning"), (300, "warning")])
def test_the_dirty_limit(machine, gib, verdict):
    pages = gib * GIB // os.sysconf("SC_PAGE_SIZE")
    machine.write("proc", {"vmstat": f"nr_dirty 7\nnr_dirty_threshold {pages}\nnr_dirty_background_threshold 1"})
    line = judged(kernel.examine(machine))["kernel.dirty_limit"]
    assert line.startswith(f"{verdict}: up to {gib}.0 GiB")
    assert ("sysctl vm.dirty_bytes=" in line) == (verdict == "warning")


def test_without_proc_both_are_unchecked(machine):
    assert [finding.verdict for finding in kernel.examine(machine)] == ["unchecked"] * 2


@pytest.mark.parametrize(
    ("release", "gib", "starts"),
    [("6.8.0", 300, ["Warning: on Linux 6.8.0 a", "Warning: up to 300.0 GiB "]), ("6.12.0", 16, [])],
)
def test_the_start_up_report_warns(monkeypatch, release, gib, starts):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=release))
    monkeypatch.setattr(host_limits, "dirty_limit", lambda: gib * GIB)
    served, arrivals = SimpleNamespace(roots={}, awaited={}), SimpleNamespace(admission=SimpleNamespace(entries=()))
    service = SimpleNamespace(tls=SimpleNamespace(credentials=None))
    server = SimpleNamespace(_endpoints=[], _rdma_gaps=[], _served=served, _arrivals=arrivals, _service=service)
    monkeypatch.setattr(report, "report_lines", lambda config, samba: [])
    server.config = server._samba = None
    assert [line[:25] for line in report.describe(server)] == starts
