"""An XFS that has shut down makes its clients wait, and the others go on."""

import os
import subprocess
import time

import pytest
from support.admin import Admin
from support.attempts import SECRET, Effect, Place
from support.client import ops
from support.client.constants import KIB, Op, Stable, Status
from support.client.rpc import ALICE, Disconnected
from support.disks import Disk
from support.volumes import frozen

pytestmark = pytest.mark.transports("tcp")


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk") as disk:
        (disk.path / "export").mkdir()
        yield disk


@pytest.mark.every_transport
def test_no_operation_fails(disk, start_server, new_client, directory):
    export = disk.path / "export"
    (export / "cold").write_bytes(b"cold")
    server = start_server(export, directory, state_dir=str(disk.path / "state"))
    alice = new_client(server, user=ALICE, backchannel=True)
    cold = alice.handle(export / "cold")
    server.stop()
    disk.restore_power()
    server.start()
    alice.come_back(backchannel=True).run(ops.reclaim_complete())
    places = [Place(alice, export / str(number), True, is_delegated=bool(number)) for number in range(2)]
    well = Place(alice, directory / "well", True, False)
    newcomer = new_client(server)
    disk.settle()

    disk.cut_power()
    for place in places:
        # Those that give state up come last.
        for effect, operations in sorted(place.attempts(), key=lambda each: each.effect == Effect.USES_STATE):
            reply = alice.compound(*operations)
            if reply.status != Status.DELAY:
                # They need no volume.
                assert effect == Effect.USES_STATE or operations[-1].code in (Op.GETFH, Op.SECINFO_NO_NAME), reply
                assert reply.status == Status.OK, operations
    # STALE would tell the client that the file is gone for good.
    assert alice.on(cold, ops.read(0, 9)).status == Status.DELAY
    assert alice.on(places[0].handles["."], ops.getattr("space_free")).status == Status.DELAY
    assert alice.on(places[0].handles["."], ops.lookup("missing")).status == Status.DELAY
    assert alice.on(alice.handle(disk.path), ops.readdir("size")).status == Status.DELAY
    assert newcomer.on(well.handles["public/file"], ops.open()).status == Status.DELAY
    alice.on(well.handles["public"], ops.open("new", how=ops.guarded())).checked()
    assert alice.on(well.handles["."], ops.lookup("missing")).status == Status.NOENT

    server.wait_for_line(f"{export}: its XFS has shut down, and clients wait for it; see dmesg")
    server.stop()
    disk.restore_power()
    server.start()
    alice.come_back()
    for place in places:
        alice.on(place.handles["file"], ops.open(claim=ops.claim_previous())).checked()
        assert (place.path / "file").read_bytes() == SECRET


def test_health_gives_the_steps(disk, start_server):
    server = start_server(disk.path / "export", embedded=False)
    disk.cut_power()
    outcome = Admin(server).run("health")
    assert outcome.status == 1
    assert "unmount and mount the volume" in " ".join((outcome.stdout + outcome.stderr).split())
    server.stop()


@pytest.fixture
def in_doubt(disk, start_server, new_client, directory, request):
    """A call that was inside the kernel when its volume shut down."""
    (disk.path / "export/old").touch()
    server = start_server(disk.path / "export", directory, **getattr(request, "param", {}))
    client = new_client(server)
    here = client.handle(disk.path / "export")
    rename = client.prepare(ops.putfh(here), ops.savefh(), ops.rename("old", "new"), slot=1, cache=True)
    with frozen(disk.path):
        pending = client.send(rename)
        with pytest.raises(TimeoutError):
            pending.wait(0.5)
        disk.cut_power()
    with pytest.raises(TimeoutError):
        pending.wait(1)
    return server, client, pending


@pytest.mark.every_transport
def test_a_change_in_doubt_stays_on_its_slot_and_holds_up_nothing(in_doubt, directory):
    server, client, pending = in_doubt
    client.create(client.handle(directory), "well")
    assert client.call(pending.request, client.connect()).ending == (Op.SEQUENCE, Status.DELAY)
    # As Linux does once a signal has ended the wait.
    client.sequences[1] = 1
    client.compound(ops.putrootfh(), slot=1).checked()
    server.stop()
    with pytest.raises(Disconnected):
        pending.wait()


@pytest.mark.long
@pytest.mark.every_transport
def test_a_change_in_doubt_is_told_to_keep_its_slot_before_its_client_would_hang_up(in_doubt):
    server, _, pending = in_doubt
    assert pending.wait(50).ending == (Op.SEQUENCE, Status.DELAY)
    server.wait_for(requests=0)
    server.stop()


@pytest.mark.parametrize("in_doubt", [{"lease": 2}], indirect=True)
def test_a_client_does_not_expire_while_it_waits_for_a_change_in_doubt(in_doubt):
    server, client, pending = in_doubt
    client.compound(ops.putrootfh()).checked()
    time.sleep(4)
    assert client.call(pending.request, client.connect()).ending == (Op.SEQUENCE, Status.DELAY)
    server.stop()


@pytest.mark.long
@pytest.mark.parametrize("in_doubt", [{"lease": 2}], indirect=True)
def test_retries_of_a_change_in_doubt_keep_the_lease_until_they_end(in_doubt):
    server, client, pending = in_doubt
    assert pending.wait(50).ending == (Op.SEQUENCE, Status.DELAY)
    for pause, status in [(15, Status.DELAY), (15, Status.DELAY), (21, Status.BADSESSION)]:
        time.sleep(pause)
        assert client.call(pending.request).ending == (Op.SEQUENCE, status)
    server.stop()


def test_a_device_that_has_gone_gives_no_error_before_xfs_has_noticed(disk, start_server, new_client):
    server = start_server(disk.path)
    client = new_client(server)
    file = client.create(client.handle(disk.path), "file")
    write = ops.write(0, bytes(64 * KIB), file.stateid, stable=Stable.FILE_SYNC)
    client.on(file.handle, write).checked()
    device = subprocess.check_output(["findmnt", "--noheadings", "--output=SOURCE", disk.path], text=True).strip()
    os.truncate(disk.image, 0)
    subprocess.run(["losetup", "--set-capacity", device], check=True)
    assert client.on(file.handle, write).status == Status.DELAY
    server.stop()
