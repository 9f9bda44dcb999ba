"""The grace period, and who gets what back in it. The unit tests cover the timing."""

import fcntl
import os
import time

import pytest
from support.client import ops
from support.client.constants import Share, Status
from support.client.delegations import delegate, give_back, persist
from support.client.lock_ops import Locker, LockType, lock, lockt
from support.client.results import CURRENT
from support.client.rpc import ALICE, BOB
from support.summaries import kill_without_notes

pytestmark = pytest.mark.transports("tcp")

READ_DELEGATION = 1
RECLAIM = ops.open(claim=ops.claim_previous())
RECLAIM_LOCK = lock(CURRENT, owner=b"locker", reclaim=True)


@pytest.fixture
def scene(start_server, new_client, directory):
    """Gives a server of this test's own, two clients of it, and the handle of "file"."""

    def set_up(backchannel=False, **settings):
        (directory / "file").write_bytes(b"text")
        server = start_server(directory, **settings)
        first, second = (new_client(server, backchannel=backchannel) for _ in range(2))
        return server, first, second, first.handle(directory / "file")

    return set_up


def crash(server):
    kill_without_notes(server)
    server.start()


def finish(*clients):
    for client in clients:
        client.run(ops.reclaim_complete())


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_lock_and_a_reservation_come_back_and_grace_ends_with_the_last_client(scene, directory, ending):
    server, holder, rival, file = scene()
    holder.on(file, ops.open(deny=Share.WRITE), lock(CURRENT, owner=b"locker")).checked()
    rival.on(file, ops.open(None, Share.READ)).checked()
    getattr(server, ending)()
    server.start()

    reading = rival.come_back().on(file, ops.open(None, Share.READ, claim=ops.claim_previous())).value.stateid
    finish(rival)
    poll = lock(reading, LockType.READ, owner=b"rival")
    assert rival.on(file, poll).status == Status.GRACE
    locked = holder.come_back().on(file, ops.open(deny=Share.WRITE, claim=ops.claim_previous()), RECLAIM_LOCK).value
    holder.on(file, ops.write(0, b"T", locked)).checked()
    assert rival.on(file, poll).status == Status.GRACE

    finish(holder)
    assert rival.on(file, poll).status == Status.DENIED
    assert rival.on(file, ops.open()).status == Status.SHARE_DENIED
    assert rival.on(file, ops.read(0, 9)).value.data == b"Text"
    with (directory / "file").open() as local, pytest.raises(BlockingIOError):
        fcntl.lockf(local, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_what_waits_for_the_end_of_grace_and_what_does_not(scene, directory):
    server, holder, newcomer, file = scene()
    holder.on(file, ops.open()).checked()
    crash(server)
    here = newcomer.come_back().handle(directory)
    assert newcomer.on(file, RECLAIM).status == Status.NO_GRACE
    finish(newcomer)
    for operation in (ops.open(), ops.read(0, 1), ops.write(0, b"x"), ops.setattr(size=0), lockt()):
        assert newcomer.on(file, operation).status == Status.GRACE, operation
    assert newcomer.on(here, ops.open("new", how=ops.guarded())).status == Status.GRACE
    for change in (ops.create("directory"), ops.remove("file"), ops.setattr(mode=0o700)):
        assert newcomer.on(here, change).status == Status.GRACE, change
    newcomer.on(here, ops.readdir(), ops.lookup("file"), ops.getattr("size")).checked()
    assert (os.listdir(directory), (directory / "file").read_bytes()) == (["file"], b"text")


def test_no_grace_period_for_clients_that_held_nothing_or_have_left(scene):
    server, idle, gone, file = scene()
    idle.on(file, ops.open(), ops.close(CURRENT)).checked()
    gone.on(file, ops.open()).checked()
    with server.connect("tcp") as connection:
        gone.leave(connection)
    server.restart()
    assert idle.come_back().on(file, RECLAIM).status == Status.NO_GRACE
    finish(idle)
    assert idle.on(file, ops.open()).status == Status.OK


def test_restarts_during_grace_lose_nothing(scene):
    server, done, halfway, file = scene()
    Locker(done, file).lock()
    halfway.on(file, ops.open()).checked()
    for restart in (lambda: crash(server), server.restart, lambda: crash(server)):
        restart()
        done.come_back().on(file, RECLAIM, RECLAIM_LOCK).checked()
        finish(done)
        halfway.come_back().on(file, RECLAIM).checked()
        assert halfway.on(file, lockt()).status == Status.GRACE
    finish(halfway)
    assert halfway.on(file, lockt()).status == Status.DENIED


def test_a_reclaim_is_checked_like_any_open_and_lock(scene, directory):
    server, holder, liar, file = scene()
    os.chown(directory / "file", *ALICE[:2])
    for client in (holder, liar):
        client.on(file, ops.open(), user=ALICE).checked()
    (directory / "file").chmod(0o400)
    crash(server)
    assert liar.come_back().on(file, RECLAIM, user=BOB).status == Status.ACCESS
    holder.come_back().on(file, RECLAIM, RECLAIM_LOCK, user=ALICE).checked()
    assert liar.on(file, RECLAIM, RECLAIM_LOCK).status == Status.RECLAIM_CONFLICT
    finish(holder)
    assert holder.on(file, RECLAIM).status == Status.NO_GRACE


def test_grace_may_outlast_the_lease(scene):
    server, late, rival, file = scene(lease=1, grace=90)
    Locker(late, file).lock()
    crash(server)
    finish(rival.come_back())
    three_leases_on = time.monotonic() + 3
    while time.monotonic() < three_leases_on:
        assert rival.on(file, ops.open()).status == Status.GRACE
        time.sleep(0.1)
    late.come_back().on(file, RECLAIM, RECLAIM_LOCK).checked()


def test_a_client_that_missed_a_grace_period_cannot_use_the_next(scene):
    server, absent, rival, file = scene(lease=1)
    Locker(absent, file).lock()
    crash(server)
    finish(rival.come_back())
    persist(lambda: rival.on(file, ops.open(), lock(CURRENT, owner=b"locker")), despite=Status.GRACE).checked()
    server.settings["lease"] = 90
    crash(server)
    assert absent.come_back().on(file, RECLAIM).status == Status.NO_GRACE
    rival.come_back().on(file, RECLAIM, RECLAIM_LOCK).checked()


@pytest.mark.parametrize("intrusion", [ops.open(), ops.write(0, b"x"), ops.setattr(size=0)], ids=repr)
def test_a_client_that_lost_its_state_to_another_cannot_reclaim_it(scene, new_client, intrusion):
    server, silent, _, file = scene(lease=1)
    silent.on(file, ops.open(deny=Share.BOTH)).checked()
    time.sleep(1.1)
    new_client(server).on(file, intrusion).checked()
    crash(server)
    assert silent.come_back().on(file, RECLAIM).status == Status.NO_GRACE


def test_a_silent_client_that_was_in_nobodys_way_can_reclaim(scene):
    server, silent, _, file = scene(lease=1)
    Locker(silent, file).lock()
    time.sleep(2.1)
    server.settings["lease"] = 90
    server.restart()
    silent.come_back().on(file, RECLAIM, RECLAIM_LOCK).checked()


@pytest.mark.parametrize(("is_acknowledged", "status"), [(False, Status.NO_GRACE), (True, Status.OK)])
def test_a_client_cannot_reclaim_while_it_is_unaware_of_a_revocation(scene, is_acknowledged, status):
    server, holder, writer, file = scene(backchannel=True, lease=1)
    stateid = delegate(holder, file)
    persist(lambda: holder.compound().checked() and writer.on(file, ops.write(0, b"x"))).checked()
    holder.on(file, ops.open()).checked()
    if is_acknowledged:
        holder.run(ops.free_stateid(stateid))
    server.settings["lease"] = 90
    crash(server)
    assert holder.come_back().on(file, RECLAIM).status == status


@pytest.mark.transports("tcp", "soft")
def test_a_reclaimed_delegation_is_handed_in_with_its_opens_and_locks_during_grace(scene):
    server, holder, late, file = scene(backchannel=True)
    delegate(holder, file)
    late.on(file, ops.open(None, Share.READ | ops.WANT_NO_DELEGATION)).checked()
    crash(server)
    reclaim = ops.open(None, Share.READ, claim=ops.claim_previous(READ_DELEGATION))
    delegation = holder.come_back(backchannel=True).on(file, reclaim).value.delegation
    assert delegation.recall
    finish(holder)

    claim = ops.claim_delegation(delegation.stateid)
    assert holder.on(file, ops.open(None, Share.BOTH, claim=claim, owner="writer")).status == Status.GRACE
    opened = holder.on(file, ops.open(None, Share.READ, claim=claim, owner="reader")).value.stateid
    holder.on(file, lock(opened, LockType.READ, 0, 1, owner=b"cached")).checked()
    give_back(holder, file, delegation.stateid)
    assert holder.on(file, lock(opened, LockType.READ, 1, 1, owner=b"new")).status == Status.GRACE

    finish(late.come_back())
    assert Locker(late, file).test().owner == b"cached"
