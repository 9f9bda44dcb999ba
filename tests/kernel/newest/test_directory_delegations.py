"""Directory delegations held by the Linux client, and the kernel's own delegations on the server."""

import pytest
from support.guest import coherence
from support.guest.clients import assert_nothing_revoked, mount_both, second_client_cut_off, wait_until
from support.guest.host_server import HostServer, linked_to_host
from support.lab.host import HOST_ADDRESS

from guest.machine import ADDRESS, ETHERNET_ADDRESS
from guest.mount import mount_export

USER = 1001
# Linux asks for one with the first GETATTR after an ACCESS.
EARN = "ls; sleep 0.2; ls"


@pytest.fixture
def views(server, mount, directory):
    views = mount_both(mount, server, directory)
    yield views
    assert_nothing_revoked(*views.mounts)


def is_delegated(guest, path):
    inode = guest.run(f"stat -c %i {path}").stdout.strip()
    return any("DELEG" in line and f":{inode} " in line for line in guest.run("cat /proc/locks").stdout.splitlines())


def test_a_holder_asks_nothing_and_its_own_changes_recall_nothing(guest, server, mount, directory):
    mounted = mount(server, options="actimeo=1")
    remote = f"{mounted.path}/{directory}"
    guest.run(f"cd {remote}; {EARN}; mkdir -p a/b; touch c; mv c d; chmod 600 d; ln d e; rm e; ls", user=USER)
    assert is_delegated(guest, f"{server.export}/{directory}")
    assert is_delegated(guest, f"{server.export}/{directory}/d")
    guest.run(f"cd {remote}; ! test -e absent; ls; sleep 1.5", user=USER)
    before = mounted.statistics().calls
    assert guest.run(f"cd {remote}; ! test -e absent; ls", user=USER).stdout == "a\nd\n"
    after = mounted.statistics().calls
    assert [after[name] - before[name] for name in ("LOOKUP", "READDIR")] == [0, 0]
    assert after["DELEGRETURN"] == 0


def test_every_view_sees_each_change_after_its_close(guest, views):
    assert guest.call(coherence.stale_looks, [views.a, views.b, views.local], user=USER, timeout=300) == []
    assert views.mounts[1].statistics().calls["DELEGRETURN"] >= 20


def test_readers_race_a_writer(guest, views):
    assert guest.call(coherence.readers_behind_a_writer, views.a, [views.b, views.local], 30, user=USER) == []


def test_a_name_that_came_before_the_delegation_is_seen(guest, views):
    """The client asks for it with the very GETATTR that brings the news."""
    guest.run(f"mkdir -m 777 {views.local}/inner; ! test -e {views.a}/inner/late", user=USER)
    guest.run(f"touch {views.local}/inner/late; sleep 0.2; ls {views.a}/inner", user=USER)
    assert guest.run(f"test -e {views.a}/inner/late", user=USER, check=False).status == 0


@pytest.mark.parametrize("meeting", ["mkdir {}", "test -d {}", "ls -l >/dev/null"])
def test_a_subdirectory_of_a_delegated_directory_is_listed_afresh(guest, views, meeting):
    """Linux does not revalidate it, though it holds no delegation of it."""
    for name, changer in (("by-client", views.b), ("by-server", views.local)):
        parent = f"{views.a}/{name}"
        guest.run(f"mkdir -p {views.local}/{name}/{'' if 'mkdir' in meeting else 'inner'}", user=USER)
        guest.run(f"cd {parent}; test -e absent || exec 3<.; sleep 0.2; exec 3<.", user=USER)
        assert is_delegated(guest, f"{views.local}/{name}")
        guest.run(f"cd {parent}; {meeting.format('inner')}; ls {parent}/inner", user=USER)
        guest.run(f"touch {changer}/{name}/inner/new", user=USER)
        assert guest.run(f"ls {parent}/inner", user=USER).stdout == "new\n"


@pytest.mark.long
def test_local_changes_wait_for_a_holder_that_is_cut_off(guest, new_server, mount):
    server = new_server(f"--bind={ADDRESS}", f"--bind={ETHERNET_ADDRESS}", "--lease=10")
    server.start()
    views = mount_both(mount, server)
    now = "read -r now _ </proc/uptime; echo $now"
    held = ("listed", "others/read", "others/written")
    changes = ("mkdir listed/new", "chmod 600 others/read", "mv others/written others/moved")
    # Linux returns what it has not used between two renewals, and on a slow host it may do so before it is cut off.
    for attempt in range(4):
        local, remote = f"{views.local}/{attempt}", f"{views.b}/{attempt}"
        guest.run(f"mkdir -p {local}/{{listed,others}}; echo text >{local}/others/read", user=USER)
        earn = f"cd {remote}/listed; {EARN}; cd ..; echo text >others/written; cat others/read"
        renewed = guest.run(f"({earn}) >/dev/null; {now}; stat -f {remote} >/dev/null", user=USER).stdout
        with second_client_cut_off(guest):
            if all(is_delegated(guest, f"{local}/{name}") for name in held):
                for job in [guest.start(f"cd {local}; {change}; {now}", user=USER) for change in changes]:
                    assert float(job.wait().stdout) >= float(renewed) + 10, "the holder's lease was not over"
                break
    else:
        pytest.fail("the client never held all three")
    look = f"cd {remote}; ls listed others"
    wait_until(lambda: guest.run(look, user=USER).stdout.split() == ["listed:", "new", "others:", "moved", "read"], "B")


@pytest.mark.long
def test_no_change_overtakes_a_holder_that_has_not_heard_of_a_crash(guest, server, views):
    guest.run(f"cd {views.b}; {EARN}", user=USER)
    assert is_delegated(guest, views.local)
    # Or on a slow machine it would hear of it by renewing its lease.
    with second_client_cut_off(guest):
        server.kill()
        server.start()
        change = guest.start(f"mkdir {views.a}/new", user=USER)
        wait_until(lambda: views.mounts[0].statistics().calls["CREATE"] > 1, "the change is held up")
        assert guest.run(f"ls {views.local}").stdout == ""
    guest.run(f"stat -f {views.b}")
    change.wait()
    assert guest.run(f"ls {views.b}", user=USER).stdout == "new\n"


def test_a_server_without_the_kernels_delegations_recalls_just_after_a_local_change(guest, mount, tmp_path):
    """The host's kernel is the server's here, and may be as old as a lab's."""
    changes = {
        "created": lambda path: (path / "new").touch(),
        "removed": lambda path: path.rmdir(),
        "moved": lambda path: path.rename(path.with_name("elsewhere")),
    }
    exported = tmp_path / "export"
    for name in changes:
        (exported / name).mkdir(parents=True)
    with linked_to_host(guest):
        server = HostServer(guest, tmp_path, exported)
        server.start()
        try:
            mounted = mount_export(server, "tcp", address=HOST_ADDRESS, options="actimeo=0")
            guest.run(f"cd {mounted.path}; for name in *; do (cd $name; {EARN}; ! test -e new); done")
            for returned, (name, change) in enumerate(changes.items()):
                change(exported / name)
                wait_until(lambda n=returned: mounted.statistics().calls["DELEGRETURN"] > n, f"{name} is returned", 20)
            found = guest.run(f"cd {mounted.path}; ls -d created/new removed moved elsewhere", check=False).stdout
            mounted.unmount()
        finally:
            server.stop()
    assert found.split() == ["created/new", "elsewhere"]
