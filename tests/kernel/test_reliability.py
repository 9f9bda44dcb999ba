"""The Linux client across an upgrade, a crash, a power cut, and volumes that are full, hang or shut down.

The server is on the host, because under emulation it would take longer to start than the pause that is measured.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import acknowledged_files, summaries
from support.admin import Admin
from support.client.constants import KIB, MIB
from support.disks import Disk, fill, fill_up, immutable
from support.guest import locking as guest_locking
from support.guest.clients import second_client_cut_off, wait_until
from support.guest.host_server import HostServer, linked_to_host
from support.lab.host import GUEST_ADDRESS, HOST_ADDRESS
from support.server import export
from support.volumes import frozen

from guest.machine import ETHERNET_ADDRESS, ON_SECOND_CLIENT


@pytest.fixture(scope="module")
def link(guest):
    with linked_to_host(guest):
        yield


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk", size=1 << 30) as disk:
        (disk.path / "export").mkdir()
        yield disk


@pytest.fixture
def other_disk(tmp_path):
    with Disk(tmp_path / "other") as disk:
        yield disk


@pytest.fixture
def server(guest, link, disk, tmp_path):
    """Not yet started. Its state directory shares the volume, as in a cluster."""
    state_dir = str(disk.path / "state")
    server = HostServer(guest, tmp_path, disk.path / "export", state_dir=state_dir, descriptor_limit=1024)
    yield server
    server.stop()


@pytest.fixture
def start_and_mount(server, mount):
    def start_and_mount(version="4.2", **options):
        if not server.running:
            server.start()
        return mount(server, "tcp", version, address=HOST_ADDRESS, **options)

    return start_and_mount


def acknowledged_by(writer):
    writer.guest.run("true")  # Takes in what has been printed meanwhile.
    return writer.stdout.count("acknowledged")


def wait_for_more(writer):
    writer.wait_for_output(f"acknowledged {acknowledged_by(writer) + 5}\n")


def is_locked(path):
    with open(path, "r+b") as file, contextlib.suppress(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def test_upgrade_under_load_keeps_locks_and_data(guest, server, start_and_mount):
    """With FUSIONPY_UPGRADE_FROM, the first server is the one that was built in that checkout."""
    if earlier := os.environ.get("FUSIONPY_UPGRADE_FROM"):
        server.environment = {"PYTHONPATH": earlier, "PYTHONSAFEPATH": "1"}
    remote = start_and_mount().path
    if earlier:
        assert f"{earlier}/fusionpy/_native/" in Path(f"/proc/{server.pid}/maps").read_text()
    # Another minor version makes another client, which sleeps through the restart.
    guest.run(f"touch {remote}/held")
    idle = guest.start_call(guest_locking.hold, f"{start_and_mount('4.1').path}/held")
    idle.wait_for_output("held")
    writer = guest.start_call(acknowledged_files.write_until_told, remote)
    checkpoint = guest.start(f"""
        until read -t 0; do dd if=/dev/zero of={remote}/checkpoint bs=1M count=8 conv=fsync status=none; done
    """)
    wait_for_more(writer)

    server.environment = {}
    began = time.monotonic()
    server.stop()
    stopped = time.monotonic()
    server.start()
    started = time.monotonic()
    wait_for_more(writer)

    assert is_locked(f"{server.export}/lock")
    checkpoint.wait()
    idle.wait()
    result = writer.wait().value
    assert acknowledged_files.find_lost(server.export, result["count"]) == []
    assert os.path.getsize(f"{server.export}/checkpoint") == 8 * MIB
    print(f"stop {stopped - began:.2f} s, start {started - stopped:.2f} s, pause {result['longest_pause']:.2f} s")


def test_power_cut(guest, disk, server, start_and_mount, is_long_run):
    writer = guest.start_call(acknowledged_files.write_until_told, start_and_mount().path)
    for _ in range(5 if is_long_run else 1):
        wait_for_more(writer)
        # A host without power sends no errors.
        os.kill(server.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        disk.cut_power()
        server.kill()
        disk.restore_power()
        assert acknowledged_files.find_lost(server.export, acknowledged_by(writer)) == []
        server.start()
    wait_for_more(writer)
    assert is_locked(f"{server.export}/lock")
    assert acknowledged_files.find_lost(server.export, writer.wait().value["count"]) == []


def test_programs_wait_for_a_volume_that_has_shut_down(guest, disk, server, start_and_mount, is_long_run):
    (disk.path / "export/read").mkdir()
    for number in range(6):
        (disk.path / f"export/read/{number}").write_bytes(acknowledged_files.content_of(number))
    disk.settle()
    remote = start_and_mount(options="actimeo=0,lookupcache=none").path
    writer = guest.start_call(acknowledged_files.write_until_told, remote)
    readers = [guest.start_call(acknowledged_files.read_until_told, f"{remote}/read", 6) for _ in range(2)]
    for _ in range(10 if is_long_run else 1):
        for job in (writer, *readers):
            wait_for_more(job)
        subprocess.run(["xfs_io", "-x", "-c", "shutdown", disk.path], check=True)
        server.wait_for_line("its XFS has shut down")
        time.sleep(2)
        began = time.monotonic()
        server.stop()
        print(f"stop {time.monotonic() - began:.2f} s")
        disk.restore_power()
        assert acknowledged_files.find_lost(server.export, acknowledged_by(writer)) == []
        server.start()
    for job in (writer, *readers):
        wait_for_more(job)
    assert is_locked(f"{server.export}/lock")
    assert acknowledged_files.find_lost(server.export, writer.wait().value["count"]) == []
    for reader in readers:
        reader.wait()


def test_after_a_crash_a_dead_workstation_holds_up_only_its_own_files(guest, disk, server, start_and_mount):
    for name in ("locked", "delegated", "untouched"):
        (disk.path / "export" / name).write_text("old\n")
    server.settings |= {"allow": [GUEST_ADDRESS, f"{ETHERNET_ADDRESS.rpartition('.')[0]}.0/24"], "grace": 600}
    route = ["ip", "route", "replace", server.settings["allow"][1], "via", GUEST_ADDRESS]
    subprocess.run(["nsenter", f"--net={guest.network}", *route], check=True)
    route_to_host = f"{ON_SECOND_CLIENT} ip route replace {HOST_ADDRESS} via {ETHERNET_ADDRESS}"
    guest.run(f"echo 1 >/proc/sys/net/ipv4/ip_forward; {route_to_host}")
    alive, dead = start_and_mount().path, start_and_mount(second_client=True).path
    # With two that have it open, neither is given a delegation.
    guest.start(f"exec 3<>{alive}/locked; echo opened; read").wait_for_output("opened")
    guest.start_call(guest_locking.hold, f"{dead}/locked").wait_for_output("held")
    guest.start(f"exec 3<>{dead}/delegated; echo opened; read").wait_for_output("opened")
    assert is_locked(f"{server.export}/locked")

    with contextlib.ExitStack() as cut:
        # The route goes with the link.
        cut.callback(guest.run, route_to_host)
        cut.enter_context(second_client_cut_off(guest))
        summaries.wait_until_idle(server, clients=2)
        server.kill()
        server.start()
        guest.run(f"cd {alive}; echo new >draft; mv draft final; echo more >>untouched; flock untouched cat locked")
        waiting = [guest.start(f"flock {alive}/locked true"), guest.start(f"cat {alive}/delegated")]
        time.sleep(3)
        # An open that waits may keep its directory locked on the client, so this changes no name.
        guest.run(f"cat {alive}/final")
        assert [job.status for job in waiting] == [None, None]
        (awaited,) = Admin(server).json("status")["grace"]["waiting_for"]
        Admin(server).text("evict", awaited["name"])
        assert [job.wait().stdout for job in waiting] == ["", "old\n"]
    assert (disk.path / "export/untouched").read_text() == "old\nmore\n"


def test_full_volume(guest, disk, server, start_and_mount):
    remote = start_and_mount().path
    guest.run(f"echo kept >{remote}/kept; echo removed >{remote}/removed")
    reader = guest.start(f"""
        exec 3<>{remote}/removed; echo opened; read || true
        dd iflag=nocache count=0 status=none <&3; cat <&3
    """)
    reader.wait_for_output("opened")
    (disk.path / "inodes").mkdir()
    fill(disk.path / "filler", leaving=8 * MIB)
    writing = guest.run(f"dd if=/dev/zero of={remote}/large bs=1M count=12 conv=fsync", check=False)
    assert "No space left on device" in writing.stderr
    fill_up(disk)
    guest.run(f"rm {remote}/removed")

    server.stop()
    fill_up(disk)
    server.start()
    Admin(server).text("status")
    assert reader.wait().stdout.split() == ["opened", "removed"]
    again = start_and_mount().path
    assert guest.run(f"ls {again}; cat {again}/kept").stdout.split() == ["kept", "large", "kept"]
    guest.run(f"rm {again}/large; dd if=/dev/zero of={again}/new bs=1M count=1 conv=fsync")
    assert (disk.path / "export/new").read_bytes() == bytes(MIB)


def test_a_restored_state_directory_gives_back_no_lock_and_no_export(guest, disk, server, start_and_mount, tmp_path):
    guarded, later = disk.path / "guarded", disk.path / "later"
    for directory in (guarded, later):
        directory.mkdir()
    remote = start_and_mount().path
    guest.run(f"touch {remote}/held")
    holder = guest.start_call(guest_locking.hold, f"{remote}/held")
    holder.wait_for_output("held")
    shutil.copytree(disk.path / "state", tmp_path / "backup", ignore=shutil.ignore_patterns("control"))
    server.exports.append(export(guarded, read_only=True))
    server.reload()
    read_only = start_and_mount(path=str(guarded)).path
    (client,) = Admin(server).json("clients")["clients"]
    Admin(server).text("evict", client["id"])

    server.stop()
    shutil.copytree(tmp_path / "backup", disk.path / "state", dirs_exist_ok=True)
    server.exports[1:] = [export(later)]
    server.start()
    assert "Input/output error" in holder.wait(check=False).stderr
    assert "Stale file handle" in guest.run(f"mkdir {read_only}/new", check=False).stderr
    guest.run(f"echo again >{remote}/held")
    assert ((disk.path / "export/held").read_text(), os.listdir(guarded)) == ("again\n", [])


def test_a_first_open_waits_until_the_state_directory_can_be_written(guest, disk, server, start_and_mount):
    mounted = start_and_mount()
    with immutable(disk.path / "state/state.db-journal"):
        writer = guest.start(f"echo text >{mounted.path}/file")
        wait_until(lambda: "cannot write to the state directory" in server.log, "the record is refused")
        # The client keeps the directory locked while it creates, so a listing would wait there.
        guest.run(f"stat -f {mounted.path}")
        assert (writer.status, os.listdir(server.export)) == (None, [])
    writer.wait()
    assert (disk.path / "export/file").read_text() == "text\n"


def test_a_volume_that_hangs_holds_up_only_its_own_writers(guest, disk, other_disk, server, start_and_mount):
    pattern = os.urandom(256 * KIB)
    (other_disk.path / "pattern").write_bytes(pattern)
    # A directory for each, or the client itself would make them wait for one another.
    directories = [disk.path / "export" / str(number) for number in range(6)]
    for directory in directories:
        directory.mkdir()
        (directory / "file").touch()
    server.settings["state_dir"] = str(disk.path.with_name("state"))
    server.exports.append(export(other_disk.path))
    sick, well = start_and_mount(), start_and_mount(path=str(other_disk.path)).path
    guest.run(f"cp {well}/pattern /run/pattern")

    with frozen(disk.path):
        sends = sick.statistics().sends
        stuck = [
            guest.start(f"""
                dd if=/run/pattern of={sick.path}/{directory.name}/file bs=256K conv=nocreat,notrunc,fsync status=none
                """)
            for directory in directories
        ]
        wait_until(lambda: sick.statistics().sends > sends + 60, "the client is told to try again")
        stuck += [guest.start(f"mkdir {sick.path}/{directory.name}/new") for directory in directories]
        guest.run(f"dd if=/run/pattern of={well}/copy bs=256K conv=fsync; mv {well}/copy {well}/moved")
        assert (other_disk.path / "moved").read_bytes() == pattern
        assert [job.status for job in stuck] == [None] * len(stuck)
    for job in stuck:
        job.wait()
    assert all(
        (directory / "file").read_bytes() == pattern and (directory / "new").is_dir() for directory in directories
    )


@pytest.mark.long
def test_few_descriptors(guest, disk, server, start_and_mount):
    count = 1500
    for number in range(count):
        (disk.path / "export" / f"{number:04}").write_text(f"{number}\n")
    read = guest.run(f"cd {start_and_mount().path}; cat *", timeout=600)
    assert read.stdout.split() == [str(number) for number in range(count)]
