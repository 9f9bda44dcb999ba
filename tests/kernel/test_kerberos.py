"""The Linux client with an MIT KDC, and users from OpenLDAP through SSSD."""

import math
import signal
import time

import pytest
from support.guest import locking, workloads
from support.guest.clients import LEASE_SECONDS, assert_nothing_revoked, delegated, disconnect, wait_until
from support.lab import checks as lab_checks
from support.lab import openldap as lab_openldap
from support.lab.host import lab_host
from support.lab.member import sssd_stopped
from support.lab.openldap import CAROLS_GROUPS, DOMAIN, STUDENTS, UNMAPPED, USERS
from support.lab.server import FLAVORS, open_lab

from guest.shell import GuestError

NOBODY = 65534
STRANGER = 6001  # Neither in the directory nor in /etc/passwd.
LAST_GROUP = max(CAROLS_GROUPS.values())


@pytest.fixture(scope="module")
def kdc_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("kdc")


@pytest.fixture(scope="module")
def shared_lab(guest, lab_packages, kdc_directory):
    with (
        lab_host(guest, lab_packages) as host,
        lab_openldap.running(host, kdc_directory) as realm,
        open_lab(guest, host, lab_packages, realm, f'[identity]\ndomain = "{DOMAIN}"\n') as lab,
    ):
        yield lab


def owners(lab, *paths):
    output = lab.guest.run(f"stat -c '%u %g' {' '.join(paths)}").stdout
    return [tuple(map(int, line.split())) for line in output.splitlines()]


def mount_and_choose_lifetime(lab, flavor):
    """A short ticket has to outlast a few commands, however busy the machine is."""
    started = time.monotonic()
    place = lab.mount(flavor, "rdma")
    return place, math.ceil(max(10, 5 * (time.monotonic() - started)))


@pytest.mark.parametrize("protocol", ["rdma", pytest.param("tcp", marks=pytest.mark.long)])
@pytest.mark.parametrize("flavor", FLAVORS)
def test_users_of_the_directory_get_their_data_and_no_one_else_does(lab, flavor, protocol):
    place = lab.mount(flavor, protocol)
    lab_checks.check_data_round_trips(lab, place)
    lab_checks.check_owners(lab, place)
    lab_checks.check_others_are_refused(lab, place)


def test_mount_without_sec_negotiates_what_the_export_demands(guest, lab):
    place = lab.mount("krb5p", "rdma", "secret", options="")
    guest.run(f"echo text >{place.remote}/file", user=lab.log_in("alice"))
    assert owners(lab, f"{place.local}/file") == [(USERS["alice"], STUDENTS)]


@pytest.mark.parametrize(("flavor", "export"), [("sys", "data"), ("krb5i", "secret")])
def test_mount_with_too_weak_a_flavor_is_refused(lab, flavor, export):
    with pytest.raises(GuestError, match=r"mount\.nfs: (Operation not permitted|access denied)"):
        lab.mount(flavor, "rdma", export)


def test_by_default_a_mount_needs_a_ticket_but_no_privileged_port(guest, lab):
    with pytest.raises(GuestError, match=r"mount\.nfs: Operation not permitted"):
        lab.mount("sys", "tcp")
    assert guest.receive_until(lambda: 'set security = ["sys", "krb5p"' in lab.server.job.stderr, 20)
    place = lab.mount("krb5p", "tcp", options="noresvport")
    lab_checks.check_data_round_trips(lab, place)


def test_client_protects_its_state_with_the_machine_credential(guest, lab):
    # Linux tells which protection it has agreed on only among its debugging messages for mounts.
    guest.run("dmesg --clear; echo 1024 >/proc/sys/sunrpc/nfs_debug")
    try:
        lab.mount("krb5", "rdma")
    finally:
        messages = guest.run("echo 0 >/proc/sys/sunrpc/nfs_debug; dmesg").stdout
    assert "sp4_mach_cred:" in messages
    assert "minimal mode enabled" in messages


@pytest.mark.long
def test_machine_releases_the_lock_of_a_user_whose_ticket_has_ended(guest, lab):
    place, lifetime = mount_and_choose_lifetime(lab, "krb5p")
    guest.run(f"install -m 600 -o frank /dev/null {place.local}/file")
    frank = lab.log_in("frank", f"-l {lifetime}s")
    holder = guest.start_call(locking.hold, f"{place.remote}/file", user=frank)
    holder.wait_for_output("held")
    touch = f"touch {place.remote}/other"
    wait_until(lambda: guest.run(touch, user=frank, check=False).status, "the ticket has ended", 3 * lifetime)
    assert guest.call(locking.are_free, [f"{place.local}/file"], 0) == [False]
    holder.signal(signal.SIGKILL)
    wait_until(lambda: guest.call(locking.are_free, [f"{place.local}/file"], 0) == [True], "the lock is free", 20)


@pytest.mark.parametrize("flavor", ["sys", "krb5"])
def test_user_in_40_groups_writes_to_a_directory_of_the_last(guest, lab, flavor):
    place = lab.mount(flavor, "rdma", "classic" if flavor == "sys" else "data")
    guest.run(f"install -d -m 2770 -g {LAST_GROUP} {place.local}/team")
    write = f"echo text >{place.remote}/team/file"
    assert "Permission denied" in guest.run(write, user=lab.log_in("bob"), check=False).stderr
    guest.run(write, user=lab.log_in("carol"), groups=CAROLS_GROUPS.values())
    assert owners(lab, f"{place.local}/team/file") == [(USERS["carol"], LAST_GROUP)]


def test_uid_unknown_to_the_server_writes_to_its_own_directory(guest, lab):
    place = lab.mount("sys", "tcp", "classic")
    guest.run(f"install -d -m 700 -o {STRANGER} {place.local}/own; install -d -m 2770 -g 8000 {place.local}/team")
    # A full list of groups makes the server ask the directory, in vain.
    guest.run(f"cd {place.remote}; : >own/file >team/file", user=STRANGER, groups=range(8000, 8040))
    made = owners(lab, f"{place.local}/own/file", f"{place.local}/team/file")
    assert made == [(STRANGER, STRANGER), (STRANGER, 8000)]


def test_unmapped_principal_is_anonymous_and_the_log_names_it(guest, lab):
    place = lab.mount("krb5i", "rdma")
    guest.run(f"install -m 600 -o {STRANGER} /dev/null {place.local}/of-its-uid")
    visitor = lab.log_in(UNMAPPED, uid=STRANGER)
    attempts = guest.run(f"cd {place.remote}; : >made; cat of-its-uid", user=visitor, check=False)
    assert attempts.stderr == "cat: of-its-uid: Permission denied\n"
    assert owners(lab, f"{place.local}/made") == [(NOBODY, NOBODY)]
    assert guest.receive_until(lambda: f"{UNMAPPED}@LAB.TEST" in lab.server.job.stderr, 20)


def test_ticket_renewed_in_the_middle_of_a_write_causes_no_error(guest, lab, kdc_directory):
    def renew_and_count_contexts():
        guest.run("kinit -R", user=erin)
        return (kdc_directory / "kdc.log").read_text().count("erin@LAB.TEST for nfs/")

    place, lifetime = mount_and_choose_lifetime(lab, "krb5p")
    erin = lab.log_in("erin", f"-l {lifetime}s -r 1h")
    writer = guest.start_call(workloads.write_until_told, f"{place.remote}/file", user=erin)
    writer.wait_for_output("synced")
    first_context_ends = time.monotonic() + lifetime
    wait_until(
        lambda: (renew_and_count_contexts() > 1 and time.monotonic() > first_context_ends) or writer.status is not None,
        "the client has replaced its context",
        3 * lifetime,
    )
    assert writer.wait().value is True
    assert owners(lab, f"{place.local}/file") == [(USERS["erin"], STUDENTS)]
    assert_nothing_revoked(place.mount)


def test_two_connections_are_bound_again_after_both_drop(guest, lab):
    """Under SP4_MACH_CRED only the machine may bind a connection to its session."""
    place, alice = lab.mount("krb5i", "rdma", options="sec=krb5i,nconnect=2"), lab.log_in("alice")
    writer = guest.start_call(workloads.write_across_pause, f"{place.remote}/file", 300_001, user=alice)
    writer.wait_for_output("open")
    before = place.mount.statistics()
    disconnect(guest)
    assert writer.wait().value is True
    after = place.mount.statistics()
    assert after.connects > before.connects
    sends = [now - then for then, now in zip(before.sends_by_connection, after.sends_by_connection, strict=True)]
    assert len(sends) == 2
    assert min(sends) > 1
    # Callbacks get through again.
    guest.run(f"echo old >{place.local}/note; cat {place.remote}/note", user=alice)
    assert "note" in delegated(guest, place.local)
    assert guest.run(f"echo new >{place.local}/note; cat {place.remote}/note", user=alice).stdout == "new\n"
    assert_nothing_revoked(place.mount)


@pytest.mark.long
def test_opens_and_locks_are_reclaimed_after_a_restart(guest, lab):
    place, alice, bob = lab.mount("krb5p", "rdma"), lab.log_in("alice"), lab.log_in("bob")
    locked = f"{place.local}/locked"
    guest.run(f": >{locked}", user=bob)
    writer = guest.start_call(workloads.write_across_pause, f"{place.remote}/file", 300_001, user=alice)
    holder = guest.start_call(locking.hold, f"{place.remote}/locked", user=bob)
    writer.wait_for_output("open")
    holder.wait_for_output("held")
    assert guest.call(locking.are_free, [locked], 0) == [False]
    before = place.mount.statistics().calls

    lab.server.kill()
    lab.server.start()
    restarted = time.monotonic()
    assert writer.wait().value is True
    guest.run(f": >{place.remote}/new", user=alice)
    assert time.monotonic() - restarted < LEASE_SECONDS, "grace went on after the client was back"
    after = place.mount.statistics().calls
    assert [after[name] - before[name] for name in ("LOCK", "RECLAIM_COMPLETE")] == [1, 1]
    assert guest.call(locking.are_free, [locked], 0) == [False]
    holder.wait()


def test_user_waits_for_a_dead_sssd_and_never_turns_anonymous(guest, lab):
    """Last, since the client shares that SSSD, and goes on showing owners as nobody for a while."""
    place, alice = lab.mount("krb5", "rdma"), lab.log_in("alice")
    guest.run(f": >{place.remote}/before", user=alice)
    with sssd_stopped(lab.host, lab.realm):
        guest.run(f": >{place.remote}/cached", user=alice)
        lab.server.restart()
        writer = guest.start(f"umask 077; echo secret >{place.remote}/private", user=alice)
        assert guest.receive_until(
            lambda: "user 'alice': SSSD does not answer" in lab.server.job.stderr or writer.status is not None, 60
        )
        assert guest.run(f"ls {place.local}").stdout.split() == ["before", "cached"]
    writer.wait()
    assert owners(lab, f"{place.local}/cached", f"{place.local}/private") == [(USERS["alice"], STUDENTS)] * 2
