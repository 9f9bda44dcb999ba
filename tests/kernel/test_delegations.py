"""Read delegations held by the Linux client: what they save, and that they always come back."""

import pytest
from support.guest import sharing
from support.guest.clients import (
    assert_nothing_revoked,
    delegated,
    disconnect,
    finish_together,
    mount_both,
    second_client_cut_off,
    wait_for_all,
    wait_until,
)

from guest.machine import ADDRESS, ETHERNET_ADDRESS

# An unanswered callback is given up after this long; a kernel lease and a delegation last longer still.
STALL_SECONDS = 10
BREAK_TIME = "/proc/sys/fs/lease-break-time"


def test_second_pass_over_delegated_files_sends_no_open(guest, new_server, mount, is_long_run):
    count = 1000 if is_long_run else 200
    # Linux returns a delegation that it has not used between two renewals of its lease, and a pass may be slow.
    server = new_server(f"--bind={ADDRESS}", "--lease=1800")
    server.start()
    guest.call(sharing.make_files, server.export, count)
    mounted = mount(server, "rdma")
    assert guest.call(sharing.read_files, mounted.path, count, user=1001, timeout=300) == ["0"] * count
    before = mounted.statistics().calls
    assert guest.call(sharing.read_files, mounted.path, count, user=1001) == ["0"] * count
    sent = {name: count - before[name] for name, count in mounted.statistics().calls.items() if count > before[name]}
    print(f"the second pass sent {sent}")
    assert before["OPEN"] + before["OPEN_NOATTR"] >= count
    assert not sent.keys() & {"OPEN", "OPEN_NOATTR", "READ", "DELEGRETURN"}
    guest.run(f"chmod 600 {server.export}/*")
    wait_until(lambda: mounted.statistics().calls["DELEGRETURN"] >= count, "all are recalled and returned", 300)
    assert delegated(guest, server.export) == set()
    assert_nothing_revoked(mounted)


@pytest.mark.parametrize("reconnect", [False, True], ids=["first-connection", "reconnected"])
@pytest.mark.parametrize("protocol", ["rdma", pytest.param("tcp", marks=pytest.mark.long)])
def test_each_change_on_the_server_recalls(guest, server, mount, directory, protocol, reconnect):
    changes = {
        "written": "echo new >written",
        "hidden": "chmod 600 hidden",
        "renamed": "mv renamed moved",
        "removed": "rm removed",
    }
    # With no attribute cache, only a delegation can hide a change.
    mounted = mount(server, protocol, options="actimeo=0")
    local, remote = f"{server.export}/{directory}", f"{mounted.path}/{directory}"
    guest.run(f"cd {local}; echo old | tee {' '.join(changes)}")
    guest.run(f"cd {remote}; cat {' '.join(changes)}", user=1001)
    if reconnect:
        disconnect(guest)
        wait_until(
            lambda: guest.run(f"stat -f {remote}") and mounted.statistics().calls["BIND_CONN_TO_SESSION"],
            "the client has bound its new connection",
        )
        assert mounted.statistics().connects > 1
    for returned, (name, change) in enumerate(changes.items()):
        assert name in delegated(guest, local)
        guest.run(f"cd {local}; {change}", timeout=STALL_SECONDS)
        wait_until(lambda n=returned: mounted.statistics().calls["DELEGRETURN"] > n, f"{name} is returned", 20)
    assert delegated(guest, local) == set()
    seen = guest.run(f"cd {remote}; cat {' '.join(changes)} moved", user=1001, check=False)
    assert seen.stdout == "new\nold\n"
    assert seen.stderr.splitlines() == [
        "cat: hidden: Permission denied",
        "cat: renamed: No such file or directory",
        "cat: removed: No such file or directory",
    ]
    assert_nothing_revoked(mounted)


@pytest.mark.long
def test_edit_while_the_server_is_down_is_seen_by_holders(guest, server, mount, directory):
    views = mount_both(mount, server, directory)
    read_both = f"cat {views.a}/file {views.b}/file"
    guest.run(f"echo old >{views.local}/file; {read_both}", user=1001)
    assert delegated(guest, views.local) == {"file"}
    server.kill()
    guest.run(f"echo new >{views.local}/file", user=1001)
    server.start()
    # A holder learns of the restart only when it next calls.
    guest.run(f"stat -f {views.a} {views.b}")
    wait_until(lambda: guest.run(read_both, user=1001).stdout == "new\nnew\n", "both see the edit", 20)


@pytest.fixture
def short_break_time(guest):
    """Shorter than the test's lease, as the kernel's 45 s is than the default lease."""
    before = guest.run(f"cat {BREAK_TIME}; echo 2 >{BREAK_TIME}").stdout.strip()
    yield
    guest.run(f"echo {before} >{BREAK_TIME}")


@pytest.mark.long
def test_no_writer_overtakes_a_holder_that_is_cut_off(guest, short_break_time, new_server, mount):
    server = new_server(f"--bind={ADDRESS}", f"--bind={ETHERNET_ADDRESS}", "--lease=10")
    server.start()
    views = mount_both(mount, server)
    guest.run(f"cd {views.local}; echo old | tee file local; cd {views.b}; cat file local", user=1001)
    assert delegated(guest, views.local) == {"file", "local"}
    now = "read -r now _ </proc/uptime; echo $now"
    renewed = guest.run(f"{now}; : <{views.b}/local; stat -f {views.b} >/dev/null", user=1001).stdout
    with second_client_cut_off(guest):
        writers = [
            guest.start(f"echo new >{path}; {now}", user=1001) for path in (f"{views.local}/local", f"{views.a}/file")
        ]
        for writer in writers:
            assert float(writer.wait().stdout) >= float(renewed) + 10, "the holder's lease was not over"
    assert "raised fs.lease-break-time from 2 to 30 s" in server.job.stderr
    wait_until(lambda: guest.run(f"cat {views.b}/local", user=1001).stdout == "new\n", "B sees the local edit")
    wait_until(lambda: guest.run(f"cat {views.b}/file", user=1001).stdout == "new\n", "B sees the edit")
    guest.run(f"echo old >{views.local}/next; cat {views.b}/next", user=1001)
    assert "next" in delegated(guest, views.local)
    assert guest.run(f"echo new >{views.a}/next; cat {views.b}/next", user=1001).stdout == "new\n"


def test_delegations_last_only_while_the_kernel_protects_them(guest, server, mount, directory):
    local, remote = f"{server.export}/{directory}", f"{mount(server).path}/{directory}"
    guest.run(f"cd {local}; touch before during after; cat {remote}/before")
    assert delegated(guest, local) == {"before"}
    enough = guest.run(f"cat {BREAK_TIME}; echo 45 >{BREAK_TIME}").stdout.strip()
    try:
        wait_until(lambda: not delegated(guest, local), "the delegation is recalled", STALL_SECONDS)
        guest.run(f"cat {remote}/during")
        assert not delegated(guest, local)
        assert "sysctl -w fs.lease-break-time=190" in server.job.stderr
    finally:
        guest.run(f"echo {enough} >{BREAK_TIME}")
    wait_until(
        lambda: guest.run(f"cat {remote}/after") and delegated(guest, local) == {"after"}, "they are granted again"
    )


@pytest.mark.long
def test_none_where_the_break_time_is_short_and_read_only(guest, short_break_time, new_server, mount):
    read_only = """exec unshare --mount sh -c 'mount --bind -o ro /proc/sys /proc/sys; exec "$@"' -"""
    server = new_server(f"--bind={ADDRESS}", launcher=read_only)
    server.start()
    guest.run(f"touch {server.export}/file")
    guest.run(f"cat {mount(server).path}/file")
    assert delegated(guest, server.export) == set()
    assert "sysctl -w fs.lease-break-time=190" in server.job.stderr


def test_busy_readers_do_not_starve_a_writer(guest, server, mount, directory):
    views, count = mount_both(mount, server, directory), 10
    guest.call(sharing.make_files, views.local, count, user=1001)
    readers = [guest.start_call(sharing.keep_reading, root, count, user=1002) for root in (views.a, views.b)]
    wait_for_all(readers, "reading")
    assert len(delegated(guest, views.local)) == count
    slowest = guest.call(sharing.update_files, views.a, count, 3, user=1001)
    print(f"the slowest update took {slowest:.2f} s")
    assert finish_together(readers) == [["3"] * count] * 2
    assert slowest < STALL_SECONDS
    assert count <= views.mounts[1].statistics().calls["DELEGRETURN"] < 3 * count, "every update had to recall"
    assert_nothing_revoked(*views.mounts)


@pytest.mark.parametrize("protocol", ["rdma", "tcp"])
def test_recall_during_the_open_neither_stalls_nor_revokes(guest, server, mount, directory, protocol):
    mounted = mount(server, protocol, second_client=protocol == "tcp")
    local, count = f"{server.export}/{directory}", 40
    guest.call(sharing.make_files, local, count, user=1001)
    race = guest.call(sharing.race_opens_with_recalls, local, f"{mounted.path}/{directory}", count, user=1001)
    returned = mounted.statistics().calls["DELEGRETURN"]
    print(f"{race}, {returned} returned")
    assert min(race["early"], returned) > 0, "there was no race"
    assert race["stale"] == []
    assert race["slowest"] < STALL_SECONDS
    assert_nothing_revoked(mounted)
