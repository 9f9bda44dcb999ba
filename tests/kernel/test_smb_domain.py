"""As test_smb.py, with the users of a Samba Active Directory.

The server runs beside the domain controller, whose own smbd and winbindd stand for those that a host may have.
"""

import sys

import pytest
from support.guest import smb
from support.guest.clients import wait_until
from support.guest.host_server import linked_to_host
from support.lab import member
from support.lab import samba as lab_samba
from support.lab.host import lab_host
from support.lab.kdc import PASSWORD
from support.lab.samba import DOMAIN

from guest.machine import TAP

pytestmark = pytest.mark.long

ADDRESS, EXPORT, AUDIT = "10.0.0.3", "/tmp/volume/data", "/tmp/audit"
FUSIONPY, CONFIG = f"{sys.executable} -m fusionpy", "--config /tmp/server.toml"
SMBCLIENT = "smbclient --configfile=/dev/null"
SETTINGS = f"""
bind = ["{ADDRESS}"]
audit.directory = "{AUDIT}"
smb = {{ domain = "{DOMAIN}", name = "files" }}
export = [{{ path = "{EXPORT}", smb = true, audit = "changes" }}]
"""


@pytest.fixture(scope="module")
def site(guest, lab_packages):
    with lab_host(guest, lab_packages) as host, linked_to_host(guest):

        def on_server(script):
            return host.run(script).decode()

        member.start_sssd(host, lab_samba.start(host, takes_smb_members=True))
        host.run("cat >/tmp/server.toml", SETTINGS)
        host.run(f"""
            printf 'passwd: files sss\\ngroup: files sss\\nhosts: files dns\\n' >/etc/nsswitch.conf
            echo {ADDRESS} files.{DOMAIN} >>/etc/hosts
            ip address add {ADDRESS}/24 dev {TAP}
            truncate -s 1G /tmp/image; mkfs.xfs -q /tmp/image; mkdir /tmp/volume; mount -o loop /tmp/image /tmp/volume
            mkdir -m 1777 {EXPORT}
            mount --make-rshared /
        """)
        host.start("fusionpy", f"{FUSIONPY} serve {CONFIG}", ready="grep Ready. /var/log/fusionpy.log")
        assert f"SMB: off: files has not joined {DOMAIN}" in on_server("cat /var/log/fusionpy.log")
        keytab = on_server("md5sum /etc/krb5.keytab")
        host.run(f"{FUSIONPY} smb join admin {CONFIG}", PASSWORD)
        wait_until(lambda: "Healthy." in on_server(f"{FUSIONPY} health || true"), "Samba runs", 200)
        assert on_server("md5sum /etc/krb5.keytab") == keytab
        uid, gid = map(int, on_server(f"id -u alice@{DOMAIN}; id -g alice@{DOMAIN}").split())
        site = smb.Site(guest, on_server, EXPORT, AUDIT, uid, gid)
        with smb.mounted_by_both(site, ADDRESS, "alice", PASSWORD, "domain=AD"):
            yield site
        host.run(f"ip address delete {ADDRESS}/24 dev {TAP}")


@pytest.mark.timeout(2400)
def test_alternating_writes_and_reads_are_never_stale(site):
    smb.check_nothing_is_stale(site, 1000)


def test_a_counter_under_locks_is_exact(site):
    smb.check_locks(site, 200)


def test_owners_and_acls_are_the_same(site):
    smb.check_owners_and_acls(site)


def test_a_removal_by_each_is_in_one_verified_chain(site):
    smb.check_removals_are_audited(site)


def test_a_ticket_gets_its_user_in_with_the_domains_groups(site):
    site.on_server(f"install -d -m 770 -g vision@{DOMAIN} {EXPORT}/vision")
    for user in ("alice", "bob"):
        site.on_server(f"""
            export KRB5CCNAME=FILE:/tmp/tickets; kinit {user} <<<'{PASSWORD}'
            {SMBCLIENT} //files.{DOMAIN}/data --use-krb5-ccache=$KRB5CCNAME -c 'mkdir {user}; mkdir vision/{user}'
        """)
    owners = site.on_server(f"cd {EXPORT}; stat -c '%n %U' alice bob vision/*").splitlines()
    assert owners == [f"alice alice@{DOMAIN}", f"bob bob@{DOMAIN}", f"vision/alice alice@{DOMAIN}"]
    assert "LOGON_FAILURE" in site.on_server(f"{SMBCLIENT} //{ADDRESS}/data -U 'AD\\alice%wrong' -c ls || true")


def test_the_domains_administrator_cannot_take_anothers_file(site):
    site.on_server(f"install -m 600 -o alice@{DOMAIN} /dev/null {EXPORT}/private")
    who = f"--configfile=/dev/null //{ADDRESS}/data -U 'AD\\admin%{PASSWORD}'"
    site.on_server(f"smbclient {who} -c ls; smbcacls {who} private --chown='AD\\admin' || true")
    assert site.on_server(f"stat -c %U {EXPORT}/private") == f"alice@{DOMAIN}\n"


def test_doctor_tries_the_account_and_the_hosts_own_samba_still_works(site):
    assert f"{DOMAIN} accepts the account of files" in site.on_server(f"{FUSIONPY} doctor --json || true")
    site.on_server(f"wbinfo --ping; {SMBCLIENT} //dc.{DOMAIN}/netlogon -U 'AD\\alice%{PASSWORD}' -c ls")
