"""Locks between two Linux clients and programs on the server, across restarts too."""

import time

import pytest
from support.guest import locking
from support.guest.clients import (
    LEASE_SECONDS,
    finish_together,
    mount_both,
    second_client_cut_off,
    wait_for_all,
    wait_until,
)

# A waiter that has been promised a callback asks again by itself only after this long.
POLL_SECONDS = 30


@pytest.fixture
def views(server, mount, directory):
    return mount_both(mount, server, directory)


def count_on_both(guest, views, function, name, rounds):
    """Two processes on each client add `rounds` each."""
    jobs = [guest.start_call(function, f"{root}/{name}", rounds, user=1001) for root in (views.a, views.b) * 2]
    wait_for_all(jobs, "ready")
    finish_together(jobs)
    assert all(mounted.statistics().calls["LOCK"] >= 2 * rounds for mounted in views.mounts)


def test_counter_under_flock_is_exact(guest, views):
    guest.run(f"printf %08d 0 >{views.a}/counter", user=1001)
    count_on_both(guest, views, locking.count_under_flock, "counter", 25)
    assert int(guest.run(f"cat {views.local}/counter").stdout) == 100


@pytest.mark.long
def test_counter_in_sqlite_is_exact(guest, views):
    guest.call(locking.query, f"{views.a}/database", "CREATE TABLE counter AS SELECT 0 AS count", user=1001)
    count_on_both(guest, views, locking.count_in_sqlite, "database", 8)
    checks = ("SELECT count FROM counter", "PRAGMA integrity_check")
    assert guest.call(locking.query, f"{views.b}/database", *checks, user=1001) == [[[32]], [["ok"]]]


@pytest.mark.parametrize("waiting", ["b", "a"], ids=["waiters-on-tcp", "waiters-on-rdma"])
def test_queued_waiters_are_called_and_need_not_poll(guest, views, waiting):
    holding, waiters_mount = (views.a, views.mounts[1]) if waiting == "b" else (views.b, views.mounts[0])
    guest.run(f"touch {views.local}/file", user=1001)
    holder = guest.start_call(locking.hold, f"{holding}/file", user=1001)
    holder.wait_for_output("held")
    waiters = guest.start_call(locking.wait_in_queue, f"{getattr(views, waiting)}/file", 16, user=1001)
    wait_until(lambda: waiters_mount.statistics().calls["LOCK"] >= 16, "all have asked")
    released = holder.wait().value
    first, *_, last = waiters.wait().value
    print(f"first waiter after {first - released:.2f} s, last after {last - released:.2f} s")
    assert released < first
    assert last - released < POLL_SECONDS / 2, "some waiter was not called"


def test_clients_and_programs_on_the_server_exclude_each_other(guest, views):
    a, b, local = (f"{root}/file" for root in (views.a, views.b, views.local))
    guest.run(f"touch {local}", user=1001)
    program = guest.start_call(locking.hold, local, 10, 10, user=1001)
    program.wait_for_output("held")
    assert guest.call(locking.are_free, [a, b], 19, user=1001) == [False, False]
    assert guest.call(locking.are_free, [a, b], 20, user=1001) == [True, True]
    asked = views.mounts[0].statistics().calls["LOCK"]
    client = guest.start_call(locking.hold, a, 15, 10, user=1001)
    wait_until(lambda: views.mounts[0].statistics().calls["LOCK"] > asked, "the client has asked")
    assert "held" not in client.stdout
    program.wait()
    client.wait_for_output("held", timeout=POLL_SECONDS / 2)
    assert guest.call(locking.are_free, [local, b], 24, user=1001) == [False, False]
    client.wait()
    assert guest.call(locking.are_free, [local, b], 24, user=1001) == [True, True]


@pytest.mark.parametrize("restart", [False, pytest.param(True, marks=pytest.mark.long)], ids=["running", "restarted"])
def test_lock_taken_under_a_delegation_keeps_writers_out(guest, server, views, restart):
    """The holder of a delegation locks without asking, and tells the server only when that is recalled."""
    guest.run(f"cd {views.local}; touch of-a of-b", user=1001)
    held = (f"{views.a}/of-a", f"{views.b}/of-b")
    holders = [guest.start_call(locking.hold_shared, path, user=1001) for path in held]
    wait_for_all(holders, "held")
    assert [mounted.statistics().calls["LOCK"] for mounted in views.mounts] == [0, 0]
    if restart:
        server.kill()
        server.start()
        # Grace waits for both, and an idle client would not call for a minute.
        guest.run(f"stat -f {views.a} {views.b}")
    wanted = [f"{views.b}/of-a", f"{views.a}/of-b"]
    assert guest.call(locking.are_free, wanted, 0, user=1001) == [False, False]
    finish_together(holders)
    assert guest.call(locking.are_free, wanted, 0, user=1001) == [True, True]


def test_locks_survive_a_restart_and_another_during_grace(guest, server, views):
    """Each client holds one lock and polls for the other's. B's absence keeps the grace period going."""

    def reclaims_by_a():
        return views.mounts[0].statistics().calls["RECLAIM_COMPLETE"]

    def start_and_let_a_reclaim():
        before = reclaims_by_a()
        server.start()
        wait_until(lambda: reclaims_by_a() > before, "A has reclaimed")

    guest.run(f"cd {views.local}; touch of-a of-b", user=1001)
    holders = [guest.start_call(locking.hold, path, user=1001) for path in (f"{views.a}/of-a", f"{views.b}/of-b")]
    wait_for_all(holders, "held")
    pollers = [guest.start_call(locking.poll, path, user=1001) for path in (f"{views.a}/of-b", f"{views.b}/of-a")]
    wait_for_all(pollers, "denied")
    server.stop()
    with second_client_cut_off(guest):
        start_and_let_a_reclaim()
        # After an orderly stop the server knows what B may reclaim, and after a crash it does not.
        guest.run(f"echo text >{views.a}/unrelated; sleep 2", user=1001)
        server.kill()
        restarted = time.monotonic()
        start_and_let_a_reclaim()
        newcomer = guest.start(f"echo text >{views.a}/new", user=1001)
        guest.run(f"sleep 2; test ! -e {views.local}/new")
    newcomer.wait()
    assert time.monotonic() - restarted < LEASE_SECONDS, "grace went on after both clients were back"
    assert finish_together(pollers) == [False, False]
    finish_together(holders)
    assert guest.call(locking.are_free, [f"{views.a}/of-b", f"{views.b}/of-a"], 0, user=1001) == [True, True]
