"""Boots the QEMU guest: soft-RoCE, the Linux NFS client and an empty XFS disk.

Its one network card, eth0, is down. It leads to a tap device in an otherwise empty network namespace.
"""

import compileall
import contextlib
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from guest import CHECKOUT
from guest.image import Image
from guest.shell import Guest, GuestError

DISK = "/export"
SPARE_DEVICE = "/dev/vdb"  # Blank, for a test that needs a volume of its own.
TAP = "guest0"
# Documentation ranges, which exist only inside the guest.
ADDRESS = "192.0.2.1"  # rxe0 on roce0
IPV6_ADDRESS = "2001:db8::1"  # rxe0 on roce0
SECOND_DEVICE_ADDRESS = "198.51.100.1"  # rxe1 on roce1
ETHERNET_ADDRESS = "203.0.113.1"  # no RDMA device; faces the second client

# The emulator, and its machine, processor and console.
X86 = ("qemu-system-x86_64", "pc", "Westmere", "ttyS0")
ARM = ("qemu-system-aarch64", "virt", "cortex-a72", "ttyAMA0")

# A network namespace with a host name of its own is, to a server, another machine.
ON_SECOND_CLIENT = "nsenter --net=/run/second/net --uts=/run/second/uts"

BOOT = f"""\
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/home LANG=C.UTF-8
export PYTHONPATH={shlex.quote(f"{CHECKOUT}:{CHECKOUT}/tests")}
mkdir -p {DISK} /dev/shm /run/home /run/second /mnt
mount -t tmpfs shm /dev/shm
mount -t xfs /dev/vda {DISK}
ln -s /proc/self/fd /dev/fd
echo guest >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv6/conf/all/keep_addr_on_down
ulimit -l unlimited
ulimit -H -n 524288  # As under systemd. The server's bound on delegations follows it.
touch /run/second/net /run/second/uts
unshare --net=/run/second/net --uts=/run/second/uts sh -c 'echo second >/proc/sys/kernel/hostname'
ip -batch - <<END
link set lo up
link add roce0 up mtu 9000 type dummy
address add {ADDRESS}/24 dev roce0
address add {IPV6_ADDRESS}/64 dev roce0 nodad
link add roce1 up mtu 9000 type dummy
address add {SECOND_DEVICE_ADDRESS}/24 dev roce1
link add ether0 up type veth peer name ether1 netns /run/second/net
address add {ETHERNET_ADDRESS}/24 dev ether0
END
{ON_SECOND_CLIENT} ip -batch - <<END
link set lo up
link set ether1 up
address add 203.0.113.2/24 dev ether1
END
rdma link add rxe0 type rxe netdev roce0
rdma link add rxe1 type rxe netdev roce1
"""
AGENT = f"/usr/bin/python3 -I -S {shlex.quote(str(Path(__file__).with_name('agent.py')))} /dev/vport*"
# Not exec: the shell stays as process 1 to reap orphans.
INIT = f"{AGENT}\nexit\n"


@contextlib.contextmanager
def boot(image: Image, init: str = INIT, hardware: Sequence[str] = (), launcher: Sequence[str] = ()) -> Iterator[Guest]:
    """`init` is the script that goes on as process 1. It must see that AGENT runs.

    `launcher` comes before QEMU's command line, and `hardware` after it. Leaving this cuts the power.
    """
    for directory in ("fusionpy", "tests/support"):
        compileall.compile_dir(CHECKOUT / directory, quiet=2)
    with contextlib.ExitStack() as running:
        try:
            guest = running.enter_context(_boot_once(image, init, hardware, launcher))
        except GuestError as error:
            # Rarely, one emulated core runs a stale breakpoint while the booting kernel patches its own code.
            if "Oops: int3" not in str(error):
                raise
            guest = running.enter_context(_boot_once(image, init, hardware, launcher))
        yield guest


@contextlib.contextmanager
def _boot_once(image: Image, init: str, hardware: Sequence[str], launcher: Sequence[str]) -> Iterator[Guest]:
    with tempfile.TemporaryDirectory(prefix="fusionpy-guest-") as name:
        directory = Path(name)
        (directory / "shared").mkdir()
        (directory / "shared/boot").write_text(BOOT + init)
        for disk_name, size in (("disk", 8 << 30), ("spare", 512 << 20)):
            with (directory / disk_name).open("wb") as disk:
                disk.truncate(size)
        subprocess.run(["mkfs.xfs", "-q", directory / "disk"], check=True)
        host_end, guest_end = socket.socketpair()
        with guest_end, (directory / "console").open("wb") as console:
            emulator = subprocess.Popen(
                [*launcher, *_command(image, directory, guest_end.fileno()), *hardware],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[guest_end.fileno()],
            )
        try:
            yield Guest(host_end, directory / "console", directory / "shared", Path(f"/proc/{emulator.pid}/ns/net"))
        finally:
            emulator.kill()
            emulator.wait()
            host_end.close()


def _command(image: Image, directory: Path, channel: int) -> list[str]:
    program, machine, processor, console = ARM if image.arm_root else X86
    options = [
        ("-machine", machine),
        # Always emulated, so that the tests meet the same timing on every machine.
        ("-accel", "tcg,thread=multi"),
        ("-cpu", processor),
        ("-smp", "2"),
        ("-m", "3G"),
        ("-netdev", f"tap,id=card,ifname={TAP},script=no,downscript=no"),
        ("-device", "virtio-net-pci,netdev=card,romfile="),
        ("-display", "none"),
        ("-serial", "stdio"),
        ("-kernel", str(image.kernel)),
        ("-initrd", str(image.initrd)),
        # With programs at fixed addresses, the emulator translates each of them once.
        ("-append", f"console={console} loglevel=4 panic=-1 mitigations=off init_on_alloc=0 norandmaps"),
        ("-drive", f"file={directory}/disk,format=raw,if=virtio,cache=unsafe"),
        ("-drive", f"file={directory}/spare,format=raw,if=virtio,cache=unsafe"),
        ("-virtfs", f"local,path={image.root},mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
        ("-virtfs", f"local,path={directory}/shared,mount_tag=shared,security_model=none"),
        ("-chardev", f"socket,id=agent,fd={channel}"),
        ("-device", "virtio-serial-pci"),
        ("-device", "virtserialport,chardev=agent"),
    ]
    emulator = ["unshare", "--net", program, "-nodefaults", "-no-reboot"]
    return [*emulator, *(word for pair in options for word in pair)]
