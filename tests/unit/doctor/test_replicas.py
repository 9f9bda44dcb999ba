"""DRBD's states, as /proc/drbd words them, in `doctor`, `status` and the metrics."""

import functools
import json

import pytest
from support.admin import fusionpy
from support.cluster.node import DEPLOY
from support.machines import judged

from fusionpy.admin import metrics
from fusionpy.cli import node
from fusionpy.cluster import files, replicas
from fusionpy.doctor import cluster

TABLE = """version: 8.4.11 (api:1/proto:86-101)
 0: cs:Connected ro:Secondary/Primary ds:UpToDate/UpToDate C r-----
    ns:0 nr:0 dw:0 dr:0 al:0 bm:0 lo:0 pe:0 ua:0 ap:0 ep:1 wo:f oos:0
 1: cs:{} C r-----
    ns:0 nr:0 dw:0 dr:0 al:0 bm:0 lo:0 pe:0 ua:0 ap:0 ep:1 wo:f oos:2048
"""


@pytest.mark.parametrize(
    ("words", "state", "finding"),
    [
        ("VerifyS ro:Primary/Secondary ds:UpToDate/UpToDate", "ok", "ok: both hosts"),
        (
            "SyncSource ro:Primary/Secondary ds:UpToDate/Inconsistent",
            "behind",
            "warning: the other host is behind by 2",
        ),
        ("WFBitMapT ro:Secondary/Primary ds:Outdated/UpToDate", "behind", "warning: this host is behind by 2.0 MiB"),
        ("WFConnection ro:Primary/Unknown ds:UpToDate/Outdated", "cut_off", "problem: cut off from the other host, w"),
        (
            "StandAlone ro:Secondary/Unknown ds:UpToDate/DUnknown",
            "cut_off",
            "problem: cut off from the other host -> D",
        ),
        ("Connected ro:Primary/Secondary ds:UpToDate/Diskless", "disk_failed", "problem: the other host's disk"),
        ("Unconfigured", "stopped", "problem: DRBD does not run it"),
    ],
)
def test_host_that_serves_nothing_shows_its_replicas(machine, monkeypatch, words, state, finding):
    files.write(files.render(DEPLOY / "two-hosts.toml"), machine.root / "etc/drbd.d")
    machine.write("proc", {"drbd": TABLE.format(words)})
    assert judged(cluster.examine(machine, False))["cluster.replica"].startswith(finding)

    monkeypatch.setattr(node, "VOLUMES", str(machine.root / "none"))
    monkeypatch.setattr(node, "DEFAULT_STATE_DIR", str(machine.root / "none"))
    monkeypatch.setattr(replicas, "of_volumes", functools.partial(replicas.of_volumes, machine.root))
    shown = json.loads(fusionpy("status", "--json").stdout)
    assert (shown["servers"], [(row["volume"], row["state"]) for row in shown["replicas"]]) == (
        [],
        [("a", "ok"), ("b", state)],
    )
    outcome = fusionpy("status")
    assert (outcome.status, outcome.stdout.splitlines()[0]) == (0, "This host serves no volume now.")
    assert ("PROBLEM    volume b (/dev/drbd1)" in outcome.stdout) == (state != "ok")

    running = replicas.running(machine.root)
    monkeypatch.setattr(replicas, "running", lambda: running)
    counted = [each.labels["state"] for each in next(metrics._replicas()).samples for _ in range(each.value)]
    assert counted == ["ok", state][: 1 + (state != "stopped")]
