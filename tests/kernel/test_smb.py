"""Linux's SMB and NFS clients on one export, with local users. The server runs on the host."""

import subprocess

import pytest
from support.client.rpc import ALICE
from support.guest import smb
from support.guest.host_server import HostServer, linked_to_host
from support.lab.host import HOST_ADDRESS
from support.lab.name_service import NameService
from support.server import export
from support.smb import PASSWORD, add_users, open_to_all


def on_host(script):
    return subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def site(guest, new_directory, tmp_path_factory):
    work = tmp_path_factory.mktemp("server")
    with open_to_all() as volume, linked_to_host(guest):
        directory, audit = new_directory(volume), str(work / "audit")
        settings = {"environment": NameService(work / "names").environment, "audit": {"directory": audit}}
        server = HostServer(guest, work, directory, **settings)
        server.exports = [export(directory, smb="data", audit="changes")]
        add_users(server, "alice")
        server.start()
        try:
            assert f"  smb://{HOST_ADDRESS}/data\n  \\\\{HOST_ADDRESS}\\data\n" in server.report
            site = smb.Site(guest, on_host, str(directory), audit, ALICE.uid, ALICE.gid)
            with smb.mounted_by_both(site, HOST_ADDRESS, "alice", PASSWORD):
                yield site
        finally:
            print(server.log)
            server.stop()


@pytest.mark.timeout(2400)
def test_alternating_writes_and_reads_are_never_stale(site, is_long_run):
    smb.check_nothing_is_stale(site, 1000 if is_long_run else 10)


def test_a_counter_under_locks_is_exact(site, is_long_run):
    smb.check_locks(site, 200 if is_long_run else 15)


def test_owners_and_acls_are_the_same(site):
    smb.check_owners_and_acls(site)


def test_a_removal_by_each_is_in_one_verified_chain(site):
    smb.check_removals_are_audited(site)
