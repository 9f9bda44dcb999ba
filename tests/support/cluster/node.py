"""A cluster node: namespaces on the host, with Corosync and Pacemaker, that can do the host no harm.

It cannot reboot, load a module or make a device. It has only its own disks, the kernel's settings are read-only to it,
and what it writes outside its volumes stays in memory.
"""

import shlex
import subprocess
import sys
from pathlib import Path

from guest import CHECKOUT
from support.lab.host import ENVIRONMENT

DEPLOY = CHECKOUT / "deploy/cluster"
# On a node: what `fusionpy cluster write` made of the description.
EXAMPLE = Path("/run/cluster")
AGENT = "/usr/lib/ocf/resource.d/fusionpy/server"
PATIENCE = 180
DROPPED_CAPABILITIES = ("sys_boot", "sys_module", "sys_rawio", "sys_time", "mknod")

OVERLAY_PACKAGES = """
    for directory in usr etc var srv; do
        changes=/run/root/$directory lower=/$directory
        mkdir -p $changes/{upper,work}
        if [[ -d $PACKAGES/$directory ]]; then lower=$PACKAGES/$directory:$lower; fi
        mount -t overlay -o lowerdir=$lower,upperdir=$changes/upper,workdir=$changes/work node /$directory
    done
"""
_ISOLATE = """
    mkdir /run/dev
    mount -t tmpfs -o mode=755 dev /run/dev
    mkdir -m 1777 /run/dev/{shm,mapper}
    cp -a /dev/{null,zero,random,urandom} /run/dev
    ln -s /proc/self/fd /run/dev/fd
    for disk in $DISKS; do
        cp -a ${disk#*=} /run/dev
        ln -s ${disk#*=} /run/dev/mapper/volume-${disk%=*}
    done
    umount --lazy /dev /sys
    mount --move /run/dev /dev
    mount -t sysfs -o ro sys /sys
    echo $NAME >/proc/sys/kernel/hostname
    mount --bind -o ro /proc/sys /proc/sys
    if [[ -e /proc/sysrq-trigger ]]; then mount --bind -o ro /dev/null /proc/sysrq-trigger; fi
"""
INSTALL = """
    # What the packages' own scripts would have done. There is no DNS.
    cd /etc
    rm -rf hosts resolv.conf nsswitch.conf corosync/* /var/{lib,log}/{pacemaker,corosync}
    printf '%s: files\\n' passwd group hosts >nsswitch.conf
    echo "127.0.0.1 localhost $NAME" >hosts
    sed -i '/^hacluster:/d; $a hacluster:x:189:189::/var/lib/pacemaker:/bin/false' passwd
    sed -i '/^haclient:/d; $a haclient:x:189:' group
    install -d -o hacluster -g haclient /var/lib/pacemaker/{,cib,pengine,cores,blackbox} /var/log/pacemaker
    mkdir -p /var/lib/corosync /run/resource-agents
    touch $SHARED/$NAME-pacemaker.log /var/log/pacemaker/pacemaker.log
    mount --bind $SHARED/$NAME-pacemaker.log /var/log/pacemaker/pacemaker.log
    cd /

    cp -r $SHARED/written $EXAMPLE
    cp $EXAMPLE/corosync.conf $SHARED/authkey /etc/corosync
    ln -s $RELEASE /run/release
    install -D $RELEASE/deploy/cluster/server $AGENT
    install $SHARED/programs/* /usr/sbin
    nft -f $RELEASE/deploy/cluster/fusionpy.nft
"""
_BOOT = f"""
    mount -t tmpfs -o mode=755 run /run
    {OVERLAY_PACKAGES}{_ISOLATE}{INSTALL}
    ip link set lo up
    echo ready
    # Process 1 reaps orphans, and ends with its input even if the tests are killed.
    exec setpriv --bounding-set $DROP bash -c 'while read -r; do :; done'
"""


def write_programs(directory: Path, machine_room: str) -> None:
    """The programs that a node gets from the tests. Some report to `machine_room`, which is an address for socat."""
    ask = f"socat -t {PATIENCE} - {shlex.quote(machine_room)} | grep -qx done"
    programs = {
        "fusionpy": f'PYTHONPATH=$(readlink /run/release) exec {shlex.quote(sys.executable)} -P -m fusionpy "$@"',
        # Stands in for the management controllers. It sends nothing to their addresses.
        "fence_ipmilan": f"""
            while IFS== read -r key value; do
                case $key in action) action=$value ;; ip) controller=$value ;; esac
            done
            case $action in
                metadata) echo '<resource-agent name="fence_ipmilan"><parameters/><actions>
                    <action name="off"/><action name="monitor"/><action name="metadata"/></actions></resource-agent>' ;;
                monitor) ;;
                off) echo "power_off node${{controller##*.}}" | {ask} ;;
                *) exit 1 ;;
            esac
        """,
        # Nodes share a kernel, which would notice a second mount by its UUID. Real ones would not.
        "mount.xfs": f'mount -i -t xfs -o nouuid "$@" && echo "mounted ${{2##*/}}" | {ask}',
    }
    directory.mkdir()
    for name, text in programs.items():
        (directory / name).write_text(f"#!/bin/bash\n{text}\n")


def run_script(enter: list[str], script: str, check: bool = True) -> subprocess.CompletedProcess:
    __tracebackhide__ = True
    command = [*enter, "bash", "-e", "-o", "pipefail", "-c", script]
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=ENVIRONMENT,
        timeout=PATIENCE,
    )
    assert not check or result.returncode == 0, f"failed: {script}\n{result.stdout}{result.stderr}"
    return result


class Node:
    """`disks` has the node's own block device for each volume."""

    def __init__(self, number: int, disks: dict[str, Path]) -> None:
        self.number = number
        self.name = f"node{number}"
        self.disks = disks
        self.release = CHECKOUT
        """The built checkout whose server and agent it gets at its next boot."""
        self._holder: subprocess.Popen | None = None
        self._drop = ",".join(f"-{name}" for name in DROPPED_CAPABILITIES)

    def __repr__(self) -> str:
        return self.name

    @property
    def is_on(self) -> bool:
        return self._holder is not None

    def boot(self, enter_room: list[str], packages: Path, shared: Path) -> None:
        disks = " ".join(f"{volume}={device}" for volume, device in self.disks.items())
        settings = {"NAME": self.name, "PACKAGES": packages, "SHARED": shared, "DISKS": disks}
        settings |= {"RELEASE": self.release, "EXAMPLE": EXAMPLE, "AGENT": AGENT, "DROP": self._drop}
        namespaces = ["unshare", "-n", "-m", "-u", "-i", "-p", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            [*enter_room, "setpriv", "--bounding-set", "-sys_boot", *namespaces, "bash", "-e", "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT | settings,
        )
        assert self._holder.stdout.readline() == b"ready\n", f"could not boot {self}"
        self.pid = int(Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text())

    def run(self, script: str, check: bool = True) -> subprocess.CompletedProcess:
        __tracebackhide__ = True
        assert self.is_on, f"{self} is off"
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--ipc", "--pid"]
        return run_script([*enter, "setpriv", "--bounding-set", self._drop], script, check)

    def has_mounted(self, volume: str) -> bool:
        """By the kernel's account, which includes a mount that was only detached."""
        return Path("/sys/fs/xfs", self.disks[volume].name).exists()

    def start_cluster(self, logs: Path) -> None:
        """As systemd would. The priorities keep a busy host from looking like a dead node."""
        self.run(f"""
            exec >>{logs}/{self}-corosync.log 2>&1
            exec &> >(cat)  # Corosync would stall on the host's busy disk.
            nice -n -20 setsid corosync -f &
            echo $! >/run/corosync.main
            until corosync-cmapctl >/dev/null; do kill -0 $!; sleep 0.1; done
            PCMK_logfile=/var/log/pacemaker/pacemaker.log PCMK_logfacility=none nice -n -10 setsid pacemakerd &
            echo $! >/run/pacemaker.main
        """)

    def stop_cluster(self) -> None:
        """As systemd would. Pacemaker first hands over the node's volumes."""
        self.run("""
            for service in pacemaker corosync; do
                kill $(</run/$service.main)
                tail --pid $(</run/$service.main) --sleep-interval 0.1 -f /dev/null
            done
        """)

    def lose_power(self) -> None:
        """Whatever XFS has not yet written to its disks is lost."""
        for volume in filter(self.has_mounted, self.disks):
            # It may be unmounting. Through the open directory, only this volume can be shut down.
            same = f'[[ $(stat -c %d .) == "$(stat -L -c %r {self.disks[volume]})" ]]'
            self.run(f"cd /srv/{volume}; {same}; xfs_io -x -c shutdown .", check=False)
        self.halt()

    def halt(self) -> None:
        if self._holder is not None:
            # This closes the input of process 1, whose end kills all others.
            self._holder.communicate(timeout=PATIENCE)
            self._holder = None
