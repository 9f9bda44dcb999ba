"""A state directory that is restored from a backup, is moved, or cannot be written."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support.admin import Admin, eventually, fusionpy
from support.client import ops
from support.client.constants import Status
from support.client.lock_ops import Locker, lock
from support.client.results import CURRENT
from support.disks import Disk, immutable
from support.server import export
from support.volumes import frozen

pytestmark = pytest.mark.transports("tcp")

RECLAIM = ops.open(claim=ops.claim_previous())
RECLAIM_LOCK = lock(CURRENT, owner=b"locker", reclaim=True)


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk") as disk:
        yield disk


def back_up(server, backup):
    subprocess.run(["cp", "-a", server.settings["state_dir"], backup], check=True)


def restore(server, backup):
    server.stop()
    shutil.rmtree(server.settings["state_dir"])
    subprocess.run(["cp", "-a", backup, server.settings["state_dir"]], check=True)


def unwritable(disk):
    return immutable(disk.path / "state/state.db-journal")


def test_an_export_id_does_not_pass_to_another_export(start_server, new_client, new_directory, directory, tmp_path):
    first, guarded, later = (new_directory(directory) for _ in range(3))
    (guarded / "file").write_bytes(b"kept")
    server = start_server(first)
    back_up(server, tmp_path / "backup")
    server.exports.append(export(guarded, read_only=True))
    server.reload()
    client = new_client(server)
    old, file = client.handle(first), client.handle(guarded / "file")

    restore(server, tmp_path / "backup")
    server.exports[1:] = [export(later)]
    server.start()
    client.come_back().run(ops.reclaim_complete())
    assert client.on(file, ops.write(0, b"lost")).status == Status.STALE
    assert client.handle(first) == old
    server.exports.append(export(guarded, read_only=True))
    server.reload()
    assert client.on(file, ops.write(0, b"lost")).status == Status.ROFS
    assert client.on(file, ops.read(0, 9)).value.data == b"kept"


def test_a_restored_copy_allows_no_reclaim_and_repeats_no_id(start_server, new_client, directory, tmp_path):
    (directory / "file").touch()
    server = start_server(directory)
    former, holder = new_client(server), new_client(server)
    file = former.handle(directory / "file")
    Locker(former, file).lock()
    server.stop()
    back_up(server, tmp_path / "backup")
    server.start()
    former.come_back().run(ops.reclaim_complete())
    holder.come_back().run(ops.reclaim_complete())
    old_stateid, old_boot = Locker(holder, file).lock().stateid, holder.clientid >> 32
    assert "restored" not in server.log

    restore(server, tmp_path / "backup")
    server.start()
    assert former.come_back().on(file, RECLAIM, RECLAIM_LOCK).status == Status.NO_GRACE
    holder.come_back().run(ops.reclaim_complete())
    assert Locker(holder, file).lock().stateid != old_stateid
    assert holder.clientid >> 32 != old_boot
    assert "is a restored copy" in server.log

    server.restart()
    holder.come_back().on(file, RECLAIM, RECLAIM_LOCK).checked()


@pytest.fixture
def locked(start_server, new_client, directory):
    """A running server, a client and the file that it has locked."""
    (directory / "file").touch()
    server = start_server(directory)
    holder = new_client(server)
    file = holder.handle(directory / "file")
    Locker(holder, file).lock()
    return server, holder, file


def reclaim_from(state_directory, server, holder, file):
    server.settings["state_dir"] = str(state_directory)
    server.start()
    return holder.come_back().on(file, RECLAIM, RECLAIM_LOCK).status


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_moved_one_keeps_its_locks_and_leaves_a_backup(locked, disk, ending):
    server, old = locked[0], locked[0].settings["state_dir"]
    getattr(server, ending)()
    assert fusionpy("state", "move", old, disk.path / "moved") == (
        0,
        "Moved. Clients keep their mounts, open files and locks.\n",
        "",
    )
    assert os.listdir(disk.path) == ["moved"]
    assert (disk.path / "moved").stat().st_mode == os.stat(old).st_mode
    assert reclaim_from(disk.path / "moved", *locked) == Status.OK
    server.stop()
    assert reclaim_from(old, *locked) == Status.NO_GRACE


def test_a_move_does_not_make_a_backup_current(locked, tmp_path):
    locked[0].stop()
    back_up(locked[0], tmp_path / "backup")
    assert "but not their locks" in fusionpy("state", "move", tmp_path / "backup", tmp_path / "moved").stdout
    assert reclaim_from(tmp_path / "moved", *locked) == Status.NO_GRACE


def test_a_move_that_fails_loses_nothing(locked, attach, tmp_path):
    server, old = locked[0], Path(locked[0].settings["state_dir"])
    small = attach("-t", "tmpfs", "-o", "size=8k", "small", tmp_path / "small")
    assert "another server is using" in fusionpy("state", "move", old, tmp_path / "moved").stderr
    server.stop()
    for source, target, cause in (
        (tmp_path / "none", tmp_path / "moved", "is not a state directory"),
        (old, small, "exists already"),
        (old, tmp_path / "none/moved", "is its volume mounted?"),
        (old, old / "moved", "lies inside"),
        (old, small / "moved", "No space left on device"),
    ):
        outcome = fusionpy("state", "move", source, target)
        assert (outcome.status, cause in outcome.stderr) == (1, True), outcome
    assert (os.listdir(tmp_path), os.listdir(small)) == (["small"], [])
    assert reclaim_from(old, *locked) == Status.OK


def test_clients_wait_for_their_records_until_the_disk_is_well(disk, start_server, new_client, directory):
    (directory / "file").write_bytes(b"text")
    server = start_server(directory, state_dir=str(disk.path / "state"))
    known, new, admin = new_client(server), new_client(server), Admin(server)
    here = known.handle(directory)
    locker = Locker(known, known.lookup(here, "file"))
    with unwritable(disk):
        emptying = ops.open("file", how=ops.unchecked(size=0))
        for opening in (ops.open("file"), emptying, ops.open("new", how=ops.guarded())):
            assert new.on(here, opening).status == Status.DELAY
        assert [(path.name, path.read_bytes()) for path in directory.iterdir()] == [("file", b"text")]
        assert server.counters()["stateids"] == 1
        locker.lock().unlock()
        known.close(known.create(here, "other"))
        new.on(here, ops.remove("other")).checked()
        assert "cannot write to the state directory: Operation not permitted" in server.log
        health = admin.run("health")
        assert (health.status, "Operation not permitted" in health.stdout) == (1, True)
    eventually(lambda: "can be written again" in server.log)
    assert admin.run("health").status == 0
    Locker(new, locker.file.handle).lock()
    server.kill()
    server.start()
    new.come_back().on(locker.file.handle, RECLAIM, RECLAIM_LOCK).checked()


def test_what_a_client_lost_goes_to_nobody_while_it_could_reclaim_it(disk, start_server, new_client, directory):
    server = start_server(directory, state_dir=str(disk.path / "state"), lease=1)
    silent, rival = new_client(server), new_client(server)
    here = silent.handle(directory)
    files = [silent.create(here, name).handle for name in ("first", "second")]
    lockers = [Locker(rival, file) for file in (*files, rival.create(here, "other").handle)]
    for file in files:
        Locker(silent, file).lock()
    with unwritable(disk):
        time.sleep(1.1)
        assert [locker.ask().status for locker in lockers] == [Status.DELAY, Status.DELAY, Status.OK]
        assert rival.on(files[0], ops.setattr(size=0)).status == Status.DELAY
        assert server.counters()["lock_ranges"] == 1
    lockers[0].lock()
    server.kill()
    server.settings["lease"] = 90
    server.start()
    assert silent.come_back().on(files[0], RECLAIM).status == Status.NO_GRACE
    rival.come_back().on(files[0], RECLAIM, RECLAIM_LOCK).checked()


def test_an_io_error_is_not_called_damage(disk, start_server, new_client, directory):
    (directory / "file").touch()
    server = start_server(directory, state_dir=str(disk.path / "state"), embedded=False)
    client = new_client(server)
    disk.cut_power()
    assert client.on(client.handle(directory), ops.open("file")).status == Status.DELAY
    server.stop()
    assert "cannot write to the state directory: Input/output error" in server.log
    assert [word for word in ("damaged", "restore") if word in server.log] == []


def test_a_record_that_hangs_holds_up_only_its_client(disk, start_server, new_client, directory):
    server = start_server(directory, state_dir=str(disk.path / "state"))
    known, new = new_client(server), new_client(server)
    here = known.handle(directory)
    file = known.create(here, "file").handle
    with frozen(disk.path):
        waiting = new.send(new.prepare(ops.putfh(file), ops.open()))
        server.wait_for(requests=1)
        Locker(known, file).lock()
        known.close(known.create(here, "other"))
        known.on(here, ops.remove("other")).checked()
    waiting.wait().checked()
