"""SMB's audit records and Previous Versions, in the installed service under a real systemd. It boots a guest."""

import json

import pytest
from support.guest import systemd as guest_systemd
from support.guest.clients import wait_until
from support.private_host import PrivateHost
from support.volumes import loop_volume

from guest.image import prepare_image
from guest.machine import ADDRESS, SPARE_DEVICE

pytestmark = pytest.mark.long

PATIENCE = 600
ALICE = 4321
SETTINGS = f'bind = ["{ADDRESS}"]\n[[export]]\npath = "/srv"\nsmb = "pool"\naudit = "all"\n'
SMBCLIENT = f"smbclient //{ADDRESS}/pool --configfile=/dev/null --user=alice%password --timeout={PATIENCE} --command"


@pytest.fixture
def machine(tmp_path):
    with loop_volume(tmp_path) as volume:
        host = PrivateHost(volume)
        host.run(f"deploy/install --smb {host.add_wheel()}")
        with guest_systemd.boot(prepare_image(more_modules=f"{guest_systemd.MODULES} fuse"), host) as guest:
            yield guest


def test_the_unit_shows_previous_versions_and_audits_both_protocols(machine):
    machine.run(
        f"""
        echo DefaultTimeoutStartSec={PATIENCE} >>/etc/systemd/system.conf; systemctl daemon-reload
        mkfs.xfs -q {SPARE_DEVICE}; mount {SPARE_DEVICE} /srv; useradd --uid {ALICE} alice
        echo old | tee /srv/by-smb /srv/by-nfs; chown -R alice /srv
        echo '{SETTINGS}' >/etc/fusionpy/fusionpy.toml
        systemctl start fusionpy
        echo password | fusionpy smb add alice
        fusionpy snapshot create /srv --name first
        mkdir /run/a; mount -t nfs -o proto=rdma,port=20049 {ADDRESS}:/srv /run/a
        """,
        timeout=PATIENCE,
    )
    wait_until(lambda: machine.run("ss -Hlnt sport 445").stdout, "Samba listens", PATIENCE)
    label = machine.run(f"{SMBCLIENT} 'allinfo by-smb' | grep ^@GMT", timeout=PATIENCE).stdout.strip()
    machine.run("rm /run/a/by-nfs", user=ALICE)
    assert machine.run(f"{SMBCLIENT} 'del by-smb; get {label}/by-smb -' -E", timeout=PATIENCE).stdout == "old\n"
    assert "fusionpy-versions" not in machine.run("cat /proc/1/mounts").stdout

    machine.run("umount /run/a; systemctl stop fusionpy; umount /srv; fusionpy audit --verify", timeout=PATIENCE)
    lines = machine.run("fusionpy audit --json --event remove --event open", timeout=PATIENCE).stdout.splitlines()
    deeds = [tuple(map(json.loads(line).get, ("event", "protocol", "user", "path"))) for line in lines]
    assert ("remove", None, "alice", "/srv/by-nfs") in deeds
    assert ("remove", "smb", "alice", "/srv/by-smb") in deeds
    assert ("open", "smb", "alice", "/srv/.snapshot/first/by-smb") in deeds
