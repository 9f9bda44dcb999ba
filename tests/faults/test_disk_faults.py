"""Volumes that fail to write, shut down, turn read-only or fill up, and a server that is short of descriptors."""

import contextlib
import itertools
import os
import subprocess
import time

import pytest
from support.admin import Admin
from support.client import extent_ops, ops, xattr_ops
from support.client.constants import KIB, MIB, Op, Share, Stable, Status
from support.client.lock_ops import Locker
from support.client.results import CURRENT
from support.disks import Disk, bad_blocks, fill, fill_up, thin_disk

pytestmark = pytest.mark.transports("tcp")

DATA = os.urandom(64 * KIB)
# What the loop device reports of its full store differs between kernels.
WRITE_FAILURES = (Status.IO, Status.NOSPC)


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk") as disk:
        (disk.path / "export").mkdir()
        yield disk


@pytest.fixture(params=["xfs", pytest.param("ext4", marks=pytest.mark.long)])
def failing_disk(tmp_path, request):
    with thin_disk(tmp_path / "disk", request.param) as disk:
        yield disk


def test_a_failed_sync_is_never_reported_as_success(failing_disk, start_server, new_client):
    """The kernel tells each descriptor once, and then calls the file clean, whoever was first to ask."""
    directory = failing_disk.path
    server = start_server(directory, descriptor_limit=512)
    client, other = new_client(server), new_client(server)
    here = client.handle(directory)
    for number in range(300):
        (directory / str(number)).touch()

    def commit(name, handle):
        assert other.on(handle, ops.commit()).status in WRITE_FAILURES

    def stable_write(name, handle):
        assert other.on(handle, ops.write(0, DATA, stable=Stable.FILE_SYNC)).status in WRITE_FAILURES

    def chmod(name, handle):
        assert other.on(handle, ops.setattr(mode=0o600)).status in WRITE_FAILURES

    def local_program(name, handle):
        with (directory / name).open("rb") as file, pytest.raises(OSError, match=r"Input/output|No space"):
            os.fsync(file.fileno())
        commit(name, handle)

    def eviction(name, handle):
        failures, numbers = server.counters()["failed_syncs"], itertools.islice(itertools.cycle(range(300)), 3000)
        while server.counters()["failed_syncs"] == failures:
            other.lookup(here, str(next(numbers)))

    ways = (commit, stable_write, chmod, local_program, eviction)
    for first_to_sync in ways:
        name = first_to_sync.__name__
        with bad_blocks(failing_disk, directory / name, len(DATA)):
            handle = client.lookup(here, name)
            verifier = client.on(handle, ops.write(0, DATA)).value.verifier
            first_to_sync(name, handle)
        assert client.on(handle, ops.commit()).value != verifier, name
        resent = client.on(handle, ops.write(0, DATA), ops.commit())
        assert resent[Op.WRITE].verifier == resent[Op.COMMIT]

    server.wait_until(lambda counters: "syncs failed" in server.log)
    failing_disk.cut_power()
    server.kill()
    failing_disk.restore_power()
    assert all((directory / way.__name__).read_bytes() == DATA for way in ways)


def test_a_volume_that_turns_read_only(disk, start_server, new_client):
    export = disk.path / "export"
    (export / "file").write_bytes(b"text")
    (export / "other").touch()
    client = new_client(start_server(export))
    here = client.handle(export)
    handle, _ = opened = client.open(here, "file")
    # As with any program that has a file open for writing.
    assert b"busy" in subprocess.run(["mount", "-o", "remount,ro", disk.path], capture_output=True).stderr
    client.close(opened)
    # The access cache keeps nothing of a file that changed in the last second.
    time.sleep(1)

    subprocess.run(["mount", "-o", "remount,ro", disk.path], check=True)
    changes = (ops.write(0, b"x"), ops.setattr(size=0), ops.setattr(mode=0))
    for operation in (*changes, xattr_ops.setxattr(), extent_ops.allocate()):
        assert client.on(handle, operation).ending == (operation.code, Status.ROFS)
    for operation in (ops.create("new"), ops.remove("file"), ops.open("new", how=ops.guarded()), ops.open("other")):
        assert client.on(here, operation).ending == (operation.code, Status.ROFS)
    reader = client.open(here, "file", Share.READ, owner="reader")
    assert client.on(handle, ops.read(0, 9, reader.stateid)).value.data == b"text"

    subprocess.run(["mount", "-o", "remount,rw", disk.path], check=True)
    client.on(handle, ops.open(), ops.write(0, b"n", CURRENT), ops.commit()).checked()
    assert (export / "file").read_bytes() == b"next"


@pytest.mark.parametrize("ending", ["kill", pytest.param("stop", marks=pytest.mark.long)])
def test_full_volume(disk, start_server, new_client, ending):
    """The state directory is on it too."""
    export = disk.path / "export"
    server = start_server(export, state_dir=str(disk.path / "state"))
    client = new_client(server)
    here = client.handle(export)
    file, doomed = client.create(here, "file"), client.create(here, "doomed")
    client.on(here, ops.symlink("link", b"file")).checked()
    (disk.path / "inodes").mkdir()
    fill(disk.path / "filler", leaving=3 * MIB + 100 * KIB)

    written = b""
    while (reply := client.on(file.handle, ops.write(len(written), DATA * 16, file.stateid))).status == Status.OK:
        written += (DATA * 16)[: reply.value.count]
    assert reply.status == Status.NOSPC
    client.on(file.handle, ops.commit()).checked()
    fill_up(disk)
    assert client.on(doomed.handle, ops.write(0, DATA * 16, stable=Stable.FILE_SYNC)).status == Status.NOSPC
    assert client.on(doomed.handle, extent_ops.allocate(0, MIB)).status == Status.NOSPC
    assert client.on(here, ops.create("new")).status == Status.NOSPC
    client.on(here, ops.lookup("link"), ops.setattr(owner="77")).checked()
    assert {entry.name for entry in client.entries(here)} == {b"file", b"doomed", b"link"}

    # Enough new clients, with long names, that the database must grow.
    newcomers = [new_client(server, establish=False) for _ in range(12)]
    for newcomer in newcomers:
        newcomer.owner += bytes(900)
        Locker(newcomer.establish(), file.handle)
    assert "cannot write to the state directory" not in server.log

    getattr(server, ending)()
    fill_up(disk)
    server.start()
    for each in (client, *newcomers):
        each.come_back().on(file.handle, ops.open(claim=ops.claim_previous(), owner="again")).checked()
    client.on(doomed.handle, ops.open(claim=ops.claim_previous())).checked()
    for each in (client, *newcomers):
        each.run(ops.reclaim_complete())
    assert (export / "file").read_bytes() == written
    client.on(here, ops.remove("doomed")).checked()
    client.on(file.handle, ops.setattr(size=0), ops.write(0, DATA, stable=Stable.FILE_SYNC)).checked()


def test_files_removed_on_a_full_volume_outlast_a_restart_and_commands_work(disk, start_server, new_client):
    export = disk.path / "export"
    for name in ("removed", "replaced", "spare"):
        (export / name).write_text(name)
    server = start_server(export, state_dir=str(disk.path / "state"), embedded=False)
    client = new_client(server)
    here = client.handle(export)
    files = {name: client.open(here, name).handle for name in ("removed", "replaced")}
    fill_up(disk)
    client.on(here, ops.remove("removed"), ops.savefh(), ops.rename("spare", "replaced")).checked()
    assert [entry.name for entry in client.entries(here)] == [b"replaced"]

    server.stop()
    fill_up(disk)
    server.start()
    client.come_back()
    stateids = {
        name: client.on(file, ops.open(claim=ops.claim_previous())).value.stateid for name, file in files.items()
    }
    client.run(ops.reclaim_complete())
    for command in ("status", "clients", "health", "reload"):
        Admin(server).text(command)
    for name, file in files.items():
        assert client.on(file, ops.read(0, 9, stateids[name])).value.data == name.encode()
        client.on(file, ops.close(stateids[name])).checked()
    assert os.listdir(export) == ["replaced"]


def test_the_socket_of_a_full_volume_is_the_servers_alone(disk, start_server, directory):
    server = start_server(directory, state_dir=str(disk.path / "state"), embedded=False)
    server.stop()
    fill_up(disk)
    server.start()
    state = (disk.path / "state").stat()
    socket = f"/run/fusionpy/control-{state.st_dev}-{state.st_ino}"
    assert (os.stat(socket).st_uid, os.stat(socket).st_mode & 0o777) == (0, 0o600)
    server.stop()
    assert not os.path.exists(socket)


@pytest.mark.parametrize("is_prepared", [True, False])
def test_a_private_file_on_a_full_volume_is_neither_lost_nor_exposed(disk, start_server, new_client, is_prepared):
    home = disk.path / "export/home"
    home.mkdir(0o700)
    (home / "file").write_bytes(b"text")
    (disk.path / "inodes").mkdir()
    if is_prepared:
        fill(disk.path / "filler", leaving=8 * MIB)
    server = start_server(home.parent)
    client = new_client(server)
    here = client.handle(home)
    opened = client.open(here, "file")
    fill_up(disk)
    assert client.on(here, ops.remove("file")).status == (Status.OK if is_prepared else Status.NOSPC)
    assert [path for path in home.parent.iterdir() if path.is_file()] == []

    server.restart()
    stateid = client.come_back().on(opened.handle, ops.open(claim=ops.claim_previous())).value.stateid
    assert client.on(opened.handle, ops.read(0, 9, stateid)).value.data == b"text"


@pytest.mark.timeout(1800)
def test_few_descriptors(tmp_path, start_server, new_client, is_long_run):
    count = 100_000 if is_long_run else 2000
    with Disk(tmp_path / "disk", size=1 << 30) as disk, contextlib.ExitStack() as cleanup:
        for number in range(count):
            (disk.path / str(number)).write_bytes(b"%d" % number)
        with (disk.path / "large").open("wb") as large:
            os.posix_fallocate(large.fileno(), 0, 200 * MIB)
        server = start_server(disk.path, descriptor_limit=1024)
        cleanup.callback(server.stop)
        client = new_client(server)
        here = client.handle(disk.path)
        descriptors_at_first = len(os.listdir(f"/proc/{server.pid}/fd"))

        reads = ([ops.putfh(here), ops.lookup(str(number)), ops.read(0, 9)] for number in range(count))
        assert [reply.value.data for reply in client.pipeline(reads, 32)] == [b"%d" % n for n in range(count)]
        assert client.on(here, ops.lookup("large"), ops.read(0, MIB)).value.data == bytes(MIB)
        free_before = disk.free_bytes
        (disk.path / "large").unlink()
        server.wait_for(descriptors=1)
        server.wait_until(lambda counters: disk.free_bytes > free_before + 190 * MIB)
        assert len(os.listdir(f"/proc/{server.pid}/fd")) <= descriptors_at_first
