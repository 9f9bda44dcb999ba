"""SMB as deploy/install sets it up, under a real systemd, on a volume with quotas."""

import pytest
from support.guest import smb
from support.guest import systemd as guest_systemd
from support.guest.clients import wait_until
from support.private_host import PrivateHost
from support.smb import PASSWORD
from support.volumes import loop_volume

from guest.image import prepare_image
from guest.machine import ADDRESS, SPARE_DEVICE

pytestmark = pytest.mark.long

PATIENCE = 600
SETTINGS = f"""
bind = ["{ADDRESS}"]
export = [{{ path = "/srv/pool/homes", smb = "data", homes = true, home_quota = "6MiB", audit = "changes" }}]
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with loop_volume(tmp_path_factory.mktemp("installed")) as volume:
        host = PrivateHost(volume)
        host.run(f"deploy/install --smb-domain {host.add_wheel()}")
        yield host


def test_the_installer_masks_only_the_daemons_that_it_brings(installed):
    """The tests' host has samba already."""
    assert installed.run(
        "find /etc/systemd/system -lname /dev/null -name '[snw][mi][bn]*' -printf '%f\\n'"
    ).split() == ["winbind.service"]


def test_the_unit_runs_samba_and_a_new_homes_quota_holds(installed):
    with guest_systemd.boot(prepare_image(more_modules=guest_systemd.MODULES), installed) as guest:
        guest.run(
            f"""
            echo DefaultTimeoutStartSec={PATIENCE} >>/etc/systemd/system.conf; systemctl daemon-reload
            mkfs.xfs -q {SPARE_DEVICE}; mkdir -p /srv/pool; mount -o pquota {SPARE_DEVICE} /srv/pool
            mkdir /srv/pool/homes; echo alice:x:6000:6000::/:/bin/false >>/etc/passwd; echo alice:x:6000: >>/etc/group
            echo '{SETTINGS}' >/etc/fusionpy/fusionpy.toml
            fusionpy smb add alice <<<'{PASSWORD}'
            systemctl start fusionpy
            """,
            timeout=PATIENCE,
        )
        wait_until(lambda: guest.run("ss -Hlnt sport 445").stdout, "Samba listens", PATIENCE)
        guest.run("nsenter -t $(systemctl show --value -p MainPID fusionpy) -m mountpoint /run/samba/winbindd")
        with smb.mounted_by_smb(guest, ADDRESS, "alice", PASSWORD):
            home = f"{smb.BY_SMB}/alice"
            guest.run(f"dd if=/dev/zero of={home}/small bs=1M count=2 conv=fsync")
            failed = guest.run(f"dd if=/dev/zero of={home}/large bs=1M count=8 conv=fsync", check=False)
            assert "No space left on device" in failed.stderr
            assert int(guest.run("du -sk /srv/pool/homes/alice").stdout.split()[0]) <= 6 << 10
            assert guest.run("stat -c %u:%a /srv/pool/homes/alice").stdout == "6000:700\n"
        guest.run('systemctl stop fusionpy; test -z "$(pgrep smbd)"; umount /srv/pool', timeout=PATIENCE)
        assert guest.run("systemctl show --value -p Result fusionpy").stdout == "success\n"
