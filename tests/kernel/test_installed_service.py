"""The installed service under a real systemd, and docs/guide.md from top to bottom. Each test boots a guest."""

import json
import re

import pytest
from support import pages, service
from support.guest import locking as guest_locking
from support.guest import systemd as guest_systemd
from support.guest.clients import Views, wait_until
from support.private_host import PrivateHost
from support.service import ALICE, BOB, LAB
from support.volumes import loop_volume

from guest.image import prepare_image
from guest.machine import ADDRESS, ETHERNET_ADDRESS, ON_SECOND_CLIENT, SPARE_DEVICE
from guest.mount import Mount

pytestmark = pytest.mark.long

GUIDE = [block for block in pages.shell_blocks("docs/guide.md") if not block.is_untested]
SETTINGS = "/etc/fusionpy/fusionpy.toml"
PATIENCE = 600
STUDENTS = {"alice": 6000} | {f"student{number}": 6000 + number for number in range(1, 30)}

# What the guide expects to find.
HARDWARE = """
ip link delete roce0; ip link delete roce1
ip link add ens1 up mtu 9000 type dummy; ip address add 192.0.2.10/24 dev ens1
ip link add ens2 up mtu 9000 type dummy; ip address add 198.51.100.10/24 dev ens2
# mkfs.xfs ignores the stripe of an array under 1 GiB. The first sync would only take the emulator's time.
truncate -s 200M /export/drive{1..8}
echo 1 | tee /proc/sys/dev/raid/speed_limit_{min,max}
for n in {1..8}; do ln -s $(losetup --find --show /export/drive$n) /dev/nvme${n}n1; done
mkdir -p /export/backup /backup; mount --bind /export/backup /backup
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The guest has no network, so these steps run on the host. deploy/test_installer.py has the build from source."""
    with loop_volume(tmp_path_factory.mktemp("installed")) as volume:
        host = PrivateHost(volume)
        for block in GUIDE:
            if block.needs_the_network:
                host.run(f"deploy/install {host.add_wheel()}" if block.script == "deploy/install\n" else block.script)
        yield host


@pytest.fixture
def machine(installed):
    with guest_systemd.boot(prepare_image(more_modules=guest_systemd.MODULES), installed) as guest:
        # On a busy host, the emulator can take more than systemd's 90 s to load the program.
        guest.run(f"echo DefaultTimeoutStartSec={PATIENCE} >>/etc/systemd/system.conf; systemctl daemon-reload")
        yield guest


def shown(machine, name):
    return machine.run(f"systemctl show --value --property {name} fusionpy").stdout.strip()


def journal(machine, *options):
    lines = machine.run(f"journalctl --unit fusionpy --all --output json {' '.join(options)}").stdout.splitlines()
    return "\n".join(json.loads(line)["MESSAGE"] for line in lines)


def size_of(machine, path, user=0):
    """In KiB, as `df` has it."""
    return int(machine.run(f"df --output=size {path}", user=user).stdout.split()[1])


def mount_both(machine, path):
    first, second = Mount(machine, f"/run/a{path}"), Mount(machine, f"/run/b{path}")
    machine.run(
        f"""
        mkdir -p {first.path} {second.path}
        mount -t nfs -o proto=rdma,port=20049 {ADDRESS}:{path} {first.path}
        {ON_SECOND_CLIENT} mount -t nfs {ETHERNET_ADDRESS}:{path} {second.path}
        """
    )
    return Views(first.path, second.path, path, (first, second))


def configure(machine, export, options=""):
    settings = f'bind = ["{ADDRESS}", "{ETHERNET_ADDRESS}"]\n[[export]]\npath = "{export}"\nroot_squash = false\n'
    machine.run(f"echo '{settings}{options}' >{SETTINGS}")


def test_unit_serves_reloads_and_comes_back_after_the_watchdog(machine):
    configure(machine, "/home/pool")
    machine.run("mkdir -p -m 1777 /export/pool /home/pool; mount --bind /export/pool /home/pool")
    machine.run("systemctl start fusionpy", timeout=PATIENCE)
    assert shown(machine, "StatusText") == "Serving 1 export over TCP and RDMA to 0 clients"
    pid = shown(machine, "MainPID")
    service.check_confinement(machine, pid)
    assert "Seccomp:\t2" in machine.run(f"cat /proc/{pid}/status").stdout
    assert "Read-only" in machine.run(f"nsenter -t {pid} -m touch /etc/file", check=False).stderr
    assert machine.run("cat /proc/sys/fs/lease-break-time").stdout == "190\n"
    join = "echo $$ >/sys/fs/cgroup/system.slice/fusionpy.service/cgroup.procs"
    assert "not permitted" in machine.run(f"{join}; : <{SPARE_DEVICE}", check=False).stderr
    views = mount_both(machine, "/home/pool")
    service.do_the_main_job(machine, views)

    # A volume that is mounted after the start, first with a typo.
    machine.run(f"mkfs.xfs -q {SPARE_DEVICE}; mkdir /srv/late; mount {SPARE_DEVICE} /srv/late; chmod 777 /srv/late")
    configure(machine, "/home/pool", '[[export]]\npth = "/srv/late"')
    assert machine.run("systemctl reload fusionpy", check=False, timeout=PATIENCE).status != 0
    wait_until(lambda: re.search(r"line 6: .*did you mean path", journal(machine)), "the journal names the line")
    machine.run(f"sed -i s/pth/path/ {SETTINGS}; systemctl reload fusionpy", timeout=PATIENCE)
    late = mount_both(machine, "/srv/late")
    assert machine.run(f"echo text >{late.a}/file; cat /srv/late/file", user=ALICE).stdout == "text\n"
    wait_until(lambda: shown(machine, "StatusText").startswith("Serving 2 exports"), "the status follows")

    # That volume hangs for longer than the watchdog waits.
    machine.run("fsfreeze --freeze /srv/late")
    writer = machine.start(f"echo more >>{late.a}/file", user=ALICE)
    (seconds,) = service.setting("WatchdogSec")
    assert not machine.receive_until(lambda: writer.status is not None, int(seconds) + 10)
    machine.run("fsfreeze --unfreeze /srv/late")
    writer.wait()
    assert shown(machine, "MainPID") == pid

    holder = machine.start_call(guest_locking.hold, f"{views.a}/data", user=ALICE)
    holder.wait_for_output("held")
    machine.run(f"kill -STOP {pid}")
    wait_until(lambda: shown(machine, "NRestarts") == "1", "systemd restarts the server", PATIENCE)
    holder.wait(PATIENCE)
    assert "Watchdog timeout" in journal(machine)
    assert "most recent call first" in journal(machine), "the stacks"


def test_home_quotas_and_switching_releases(machine):
    machine.run(f"mkfs.xfs -q {SPARE_DEVICE}; mount -o pquota {SPARE_DEVICE} /srv; useradd --uid 4321 student")
    configure(machine, "/srv", 'homes = true\nhome_quota = "8MiB"\n[log]\nformat = "json"')
    machine.run("useradd --uid 4322 mover; install -d -o mover /srv/mover")
    machine.run("systemctl start fusionpy", timeout=PATIENCE)
    assert shown(machine, "NRestarts") == "0"
    wait_until(lambda: size_of(machine, "/srv/mover") == 8192, "the home that was there has its quota")
    views = mount_both(machine, "/srv")
    home = f"{views.a}/student"
    assert machine.run(f"touch {home}/file; df --output=size {home}", user=4321).stdout.split()[1] == "8192"
    logged = [json.loads(line) for line in journal(machine, "--priority 6..6").splitlines() if line.startswith("{")]
    assert "made the home directory of 'student'" in [line["message"] for line in logged]

    pid, release = shown(machine, "MainPID"), machine.run("realpath /opt/fusionpy/current").stdout.strip()
    holder = machine.start_call(guest_locking.hold, f"{home}/file", user=4321)
    holder.wait_for_output("held")
    older = "/opt/fusionpy/release-older"
    machine.run(f"mkdir {older}; ln -s {release}/* {older}; ln -s {older} /opt/fusionpy/previous")
    (go_back,) = pages.commands("docs/service.md", "deploy/install /opt")
    refused = machine.run(f"echo typo >>{SETTINGS}; {go_back}", check=False, timeout=PATIENCE)
    assert "nothing was changed" in refused.stderr
    assert shown(machine, "MainPID") == pid
    machine.run(f"sed -i /typo/d {SETTINGS}; {go_back}", timeout=PATIENCE)
    assert shown(machine, "MainPID") != pid
    assert machine.run("realpath /opt/fusionpy/{current,previous}").stdout.split() == [older, release]
    holder.wait(PATIENCE)


@pytest.mark.timeout(2400)
def test_guide(machine):
    checks = {"2.": check_the_pool, "With autofs": check_the_mounts, "5.": check_the_mounts, "6.": check_the_cache}
    checks |= {"At the start": enrol, "During": check_the_new_homes, "When a student": check_the_retired_homes}
    checks |= {"Restore one": lose_the_model, "Restore the whole": lose_the_pool, "Restore the system": check_the_model}
    machine.run(HARDWARE)
    for block in GUIDE:
        for heading in [heading for heading in checks if block.heading.startswith(heading)]:
            checks.pop(heading)(machine)
        if not block.needs_the_network:
            print(machine.run(block.script, timeout=PATIENCE))
    assert checks == {}
    check_the_returned_home(machine)
    check_the_audit_log(machine)

    # The mount has outlived the restored state directory.
    check_the_model(machine)
    assert machine.run("ls /pool/scratch; systemctl is-active back-up-pool.timer").stdout == "active\n"
    wait_until(lambda: machine.run("ls /pool/homes/.snapshot").stdout, "the schedule has taken one", PATIENCE)
    assert machine.run("stat -c %a /backup/fusionpy.tar; systemctl is-enabled fusionpy").stdout == "600\nenabled\n"


def check_the_pool(machine):
    assert re.search(r"sunit=32 +swidth=192 blks", machine.run("xfs_info /srv/pool").stdout)
    assert machine.run("findmnt --noheadings --output source /srv/pool").stdout == "/dev/mapper/pool\n"
    sectors = int(re.search(r"offset: +(\d+) sectors", machine.run("cryptsetup status pool").stdout)[1])
    assert sectors * 512 % (192 * 4096) == 0, "the header keeps XFS on the array's stripes"
    assert machine.run("blkid --probe --output value --match-tag TYPE /dev/md0").stdout == "crypto_LUKS\n"
    assert machine.run("stat -c %a /etc/cryptsetup-keys.d/pool.key /root/pool.header").stdout == "600\n400\n"


def check_the_audit_log(machine):
    machine.run("fusionpy audit --verify", timeout=PATIENCE)
    for user, path in ((ALICE, "models/huggingface/model"), (STUDENTS["student1"], "homes/student1/thesis")):
        made = machine.run(f"fusionpy audit --json --event create --path /srv/pool/{path}", timeout=PATIENCE)
        assert json.loads(made.stdout)["uid"] == user


def check_the_mounts(machine):
    statistics = Mount(machine, "/pool/models").statistics()
    assert (statistics.transport, statistics.options["lookupcache"]) == ("rdma", "pos")
    readahead = "cat /sys/class/bdi/$(mountpoint -d /pool/models)/read_ahead_kb"
    wait_until(lambda: machine.run(readahead).stdout == "16384\n", "udev has raised readahead")


def check_the_cache(machine):
    cache = ". /etc/profile.d/models.sh; umask 022; mkdir -p $HF_HUB_CACHE; cd $HF_HUB_CACHE"
    for user, text in ((ALICE, "one"), (BOB, "two")):
        machine.run(f"{cache}; flock model.lock echo {text} >>model", user=user, groups=[LAB])
    assert "Permission denied" in machine.run(f"{cache}; echo three >>model", user=BOB + 1, check=False).stderr


def lose_the_model(machine):
    machine.run("getfacl -Rn /srv/pool/models/huggingface >/root/acls; rm -r /srv/pool/models/huggingface")


def lose_the_pool(machine):
    check_the_model(machine)
    machine.run("umount /pool/models; find /srv/pool/{models,datasets} -mindepth 1 -delete", timeout=PATIENCE)


def check_the_model(machine):
    read = "dd if=/pool/models/huggingface/model iflag=direct status=none"
    wait_until(lambda: machine.run(read, check=False, timeout=PATIENCE).stdout == "one\ntwo\n", "it is back", PATIENCE)
    machine.run("diff <(getfacl -Rn /srv/pool/models/huggingface | sort) <(sort /root/acls)")


def homes_listed(machine):
    homes = json.loads(machine.run("fusionpy home list --json", timeout=PATIENCE).stdout)["homes"]
    return {home["name"]: (home["state"], home["max_bytes"]) for home in homes}


def enrol(machine):
    accounts = "".join(f"{name}:x:{uid}:{LAB}::/pool/homes/{name}:/bin/sh\n" for name, uid in STUDENTS.items())
    rows = "".join(f'"Doe; {uid}";{name.title()}@lab.example;A\r\n' for name, uid in STUDENTS.items())
    roster = f"\ufeffMachine Learning;;\r\n;;\r\nName;E-MAIL;Group\r\n{rows}"
    machine.run(f"printf %s '{accounts}' >>/etc/passwd; printf %s '{roster}' >/root/class.csv")


def check_the_new_homes(machine):
    for name, uid in STUDENTS.items():
        machine.run(f"cd /pool/homes/{name}; [[ -O .profile ]]; echo {name} >thesis", user=uid, timeout=PATIENCE)
    assert "Permission denied" in machine.run("ls /pool/homes/student1", user=STUDENTS["alice"], check=False).stderr


def check_the_retired_homes(machine):
    limits = dict.fromkeys(STUDENTS, 100 << 30) | {"alice": 1 << 40}
    assert homes_listed(machine) == {name: ("retired", limit) for name, limit in limits.items()}
    assert sorted(machine.run("cat /srv/pool/homes/.fusionpy-retired/*/thesis").stdout.split()) == sorted(STUDENTS)
    for path in ("alice/thesis", ".fusionpy-retired/alice.6000/thesis"):
        wait_until(lambda path=path: not can_read(machine, path, "alice"), "the client has noticed", PATIENCE)
    assert machine.run("ls /pool/homes /srv/pool/homes", user=STUDENTS["alice"]).stdout.count("alice") == 0


def can_read(machine, path, student):
    return machine.run(f"cat /pool/homes/{path}", user=STUDENTS[student], check=False).status == 0


def check_the_returned_home(machine):
    wait_until(lambda: can_read(machine, "alice/thesis", "alice"), "the client has noticed", PATIENCE)
    assert machine.run("ls /srv/pool/homes").stdout == "alice\n"
