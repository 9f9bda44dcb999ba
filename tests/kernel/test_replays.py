"""Programs on the Linux client see no error and no double effect when the server crashes under their changes."""

import os
import random
import signal
import time

import pytest
from support.client.rpc import PATIENCE
from support.disks import Disk
from support.guest import renamers
from support.guest.clients import wait_until
from support.guest.host_server import HostServer, linked_to_host
from support.lab.host import HOST_ADDRESS
from support.replays import BEFORE, furnish, names_in
from support.server import export
from support.steps import AFTER_THE_CHANGE, STEPS, Steps

COMMANDS = {
    "mv old new": BEFORE - {"old"} | {"new"},
    "rm old": BEFORE - {"old"},
    "ln old new": BEFORE | {"new"},
    "mkdir new": BEFORE | {"new"},
    # The shell opens with O_EXCL. The text is written under an open that only the replay has told of.
    "set -C; umask 333; echo text >new": BEFORE | {"new"},
}
ROUNDS_IN_A_PIECE = 25


@pytest.fixture(scope="module")
def link(guest):
    with linked_to_host(guest):
        yield


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk") as disk:
        yield disk


@pytest.fixture
def steps(tmp_path):
    return Steps(tmp_path)


@pytest.fixture
def server(guest, link, disk, steps, tmp_path):
    """Not yet started. Its state directory is on another volume, and each export has a thread for its changes."""
    directories = [disk.path / str(number) for number in range(len(COMMANDS))]
    threads = {"protocol": 2, "data": 4, "metadata": 2 * len(directories)}
    server = HostServer(guest, tmp_path, directories[0], environment=steps.environment, threads=threads)
    server.exports[:] = map(export, directories)
    yield server
    server.stop()


@pytest.fixture
def start_and_mount(server, disk, mount):
    def start_and_mount():
        server.start()
        disk.settle()
        return mount(server, "tcp", "4.2", address=HOST_ADDRESS, path=str(disk.path)).path

    return start_and_mount


def crash(server, disk, cuts_power):
    if cuts_power:
        # A host without power sends no errors.
        os.kill(server.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        disk.cut_power()
    server.kill()
    if cuts_power:
        disk.restore_power()
    server.start()


def test_commands_that_were_done_but_not_answered(guest, disk, steps, server, start_and_mount):
    for number in range(len(COMMANDS)):
        furnish(disk.path / str(number))
    remote = start_and_mount()
    jobs = [
        steps.stop_at(
            AFTER_THE_CHANGE, lambda script: guest.start(script, user=1001), f"cd {remote}/{number}; {command}"
        )
        for number, command in enumerate(COMMANDS)
    ]
    disk.settle()
    crash(server, disk, cuts_power=True)
    for job in jobs:
        job.wait()
    assert [names_in(disk.path / str(number)) for number in range(len(COMMANDS))] == list(COMMANDS.values())
    assert (disk.path / str(len(COMMANDS) - 1) / "new").read_text() == "text\n"


def wait_for_progress(guest, job):
    def counts():
        answered = job.stdout.count("\n")
        job.write("\n")
        guest.receive_until(lambda: job.stdout.count("\n") > answered or job.status is not None, PATIENCE)
        assert job.status is None, f"the application failed: {job.stderr}"
        return job.value

    before = counts()
    wait_until(lambda: all(now > then for now, then in zip(counts(), before, strict=True)), "all go on", PATIENCE)


@pytest.mark.parametrize(
    "cuts",
    [
        pytest.param([False, True], id="short"),
        *(pytest.param([False] * ROUNDS_IN_A_PIECE, id=f"kills {n}", marks=pytest.mark.long) for n in range(8)),
        *(pytest.param([True] * ROUNDS_IN_A_PIECE, id=f"power cuts {n}", marks=pytest.mark.long) for n in range(2)),
    ],
)
def test_loops_of_changes_across_crashes(guest, disk, steps, server, start_and_mount, cuts, request):
    """Most moments lie between changes. So three crashes in four wait until one export has stopped inside one."""
    chance, numbers = random.Random(request.node.name), range(len(server.exports))
    for number in numbers:
        (disk.path / str(number)).mkdir()
        (disk.path / str(number)).chmod(0o777)
    remote = start_and_mount()
    job = guest.start_call(renamers.keep_saving, [f"{remote}/{number}" for number in numbers], user=1001)
    for cuts_power in cuts:
        wait_for_progress(guest, job)
        if chance.random() < 0.75:
            steps.stop_at(chance.randrange(1, 6 * len(STEPS)))
        time.sleep(chance.uniform(0, 0.1))
        crash(server, disk, cuts_power)
    wait_for_progress(guest, job)
    counts = job.wait().value
    for number, count in zip(numbers, counts, strict=True):
        renamers.check_saved(disk.path / str(number), count)
    print(f"{len(cuts)} crashes, {sum(counts)} checkpoints")
