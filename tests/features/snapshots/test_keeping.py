"""What the server does about snapshots by itself: the schedule, and a volume that fills."""

import contextlib
import json
import os
import time

import msgspec
import pytest
from support.admin import Admin, get
from support.client import extent_ops, ops
from support.client.constants import MIB, Status
from support.client.delegations import persist
from support.disks import Disk, fill
from support.paths import eventually
from support.server import export
from support.snapshots import BOB, STORE, Snapshots, give

from fusionpy.snapshots.store import Snapshot, Store
from fusionpy.vfs import walking

METRICS = {"bind": ["127.0.0.1"], "port": 0}


def metrics(server):
    return get(Admin(server).metrics_address, "/metrics")[1].decode()


def backdate(homes, name, hours):
    """As if the schedule had taken it so long ago."""
    for path in (homes / STORE / "snapshots").iterdir():
        if (snapshot := msgspec.json.decode(path.read_bytes(), type=Snapshot)).name == name:
            older = msgspec.structs.replace(snapshot, time=time.time() - 3600 * hours, is_scheduled=True)
            path.write_bytes(msgspec.json.encode(older))


def test_schedule_takes_one_when_due_and_deletes_only_its_own_old_ones(start_server, homes):
    (homes / "file").write_text("text")
    server = start_server(homes, embedded=False, metrics=METRICS)
    snapshots = Snapshots(server, homes)
    for name, hours in (("by-hand", None), ("oldest", 3), ("older", 2)):
        snapshots.create(name)
        if hours:
            backdate(homes, name, hours)
    server.exports[0]["snapshots"] = {"hourly": 2}
    server.reload()
    server.wait_for_line(f" of {homes}\n")
    *kept, new = json.loads(snapshots.do("list", "--json"))
    assert ([row["name"] for row in kept], new["scheduled"], new["files"]) == (["by-hand", "older"], True, 1)
    assert f'fusionpy_snapshot_missed{{export="{homes}"}} 0.0' in metrics(server)

    # No second one in the same period.
    server.exports[0]["snapshots"] = {"weekly": 2}
    server.restart()
    eventually(lambda: f'fusionpy_snapshot_timestamp_seconds{{export="{homes}"}}' in metrics(server), True)
    assert snapshots.names() == ["by-hand", "older", new["name"]]


def test_missed_snapshot_is_told_everywhere(start_server, homes):
    (homes / STORE).mkdir()
    give(homes / STORE, BOB)
    server = start_server(export(homes, snapshots={"daily": 7}), metrics=METRICS)
    server.wait_for_line(f"missed a snapshot of {homes}: {STORE} is not the server's alone")
    assert f'fusionpy_snapshot_missed{{export="{homes}"}} 1.0' in metrics(server)
    assert f"PROBLEM    {homes}: a snapshot was missed: {STORE} is not" in Admin(server).run("status").stdout
    assert Admin(server).json("health")["healthy"]


@pytest.fixture
def crowded(tmp_path, start_server):
    """Three snapshots, each the last to have 50 MiB."""
    with Disk(tmp_path / "disk") as disk:
        (homes := disk.path / "homes").mkdir()
        snapshots = Snapshots(start_server(homes, metrics=METRICS), homes)
        for name in ("first", "second", "third"):
            (homes / "large").write_bytes(bytes(50 * MIB))
            snapshots.create(name)
            (homes / "large").unlink()
        (homes / "file").touch()
        yield snapshots


def write_until_refused(client, handle, most):
    for count in range(most):
        if (status := persist(lambda at=count * MIB: client.on(handle, ops.write(at, bytes(MIB)))).status) != Status.OK:
            return count, status
    return most, Status.OK


def test_full_volume_loses_its_oldest_snapshots_before_it_refuses_a_writer(crowded, new_client):
    client = new_client(crowded.server)
    handle = client.handle(crowded.export / "file")
    free = os.statvfs(crowded.export).f_bavail * 4096 // MIB
    write_until_refused(client, handle, free - 20)
    client.handle(crowded.export / ".snapshot/first/large")
    assert write_until_refused(client, handle, free + 20) == (free + 20, Status.OK)
    assert crowded.names() == ["second", "third"]
    crowded.server.wait_for_line(f"deleted the snapshot first of {crowded.export}, because the volume is nearly full")
    assert "fusionpy_snapshots_dropped_total 1.0" in metrics(crowded.server)
    assert "snapshots up to first were deleted" in Admin(crowded.server).run("status").stdout
    written, status = write_until_refused(client, handle, 300)
    assert (written > free + 140, status, crowded.names()) == (True, Status.NOSPC, [])
    assert "the volume is nearly full" in crowded.run("create").stderr


def test_allocation_takes_the_room_that_it_needs_unless_no_volume_could_give_it(crowded, new_client):
    client = new_client(crowded.server)
    handle = client.handle(crowded.export / "file")
    assert client.on(handle, extent_ops.allocate(0, 1 << 40)).status == Status.NOSPC
    assert crowded.names() == ["first", "second", "third"]
    length = os.statvfs(crowded.export).f_bavail * 4096 + 10 * MIB
    assert persist(lambda: client.on(handle, extent_ops.allocate(0, length))).status == Status.OK
    assert crowded.names() == ["second", "third"]


def test_local_program_that_fills_the_volume_gets_room_too_but_not_from_under_a_restore(crowded):
    with walking.closing(os.open(crowded.export, os.O_RDONLY)) as root, contextlib.closing(Store.open(root)) as store:
        with store.reading(store.snapshots()[0]):
            assert "a restore is reading first" in crowded.run("delete", "first").stderr
            fill(crowded.export.parent / "filler", leaving=4 * MIB)
            crowded.server.wait_for_line("deleted the snapshot second")
        assert crowded.names() == ["first", "third"]
