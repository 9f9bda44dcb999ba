"""Fetches a distribution kernel for the test guest and builds its initial RAM disk, once."""

import hashlib
import os
import platform
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from guest.packages import (
    CACHE,
    UnavailableError,
    extract,
    options_for_architecture,
    options_for_suite,
    output,
    with_current_lists,
)

PROGRAMS = "qemu-system-x86_64 apt-get busybox cpio depmod mkfs.xfs mount.nfs rdma unshare xz zstd"
MODULES = (
    "virtio_pci virtio_blk virtio_console virtio_net 9pnet_virtio 9p overlay "
    "cifs cmac ccm gcm ctr nls_utf8 "
    "xfs veth dummy rdma_rxe rdma_ucm rpcrdma nfsv4 nfsd "
    # Kerberos, with the ciphers that its kernel code would otherwise ask modprobe for.
    "rpcsec_gss_krb5 cts cbc hmac sha1 sha256 sha512 "
    # The same for TLS.
    "tls gcm ctr"
)
# Newer kernels have these built into a library.
CHECKSUM_MODULES = "crc32c_generic crc32_generic ghash"
# The only kernels with directory delegations are in another suite than the host's.
NEWEST, NEWEST_SUITE = "newest", "trixie-backports"
DECOMPRESSORS = {".ko": ["cat"], ".xz": ["xz", "-dc"], ".zst": ["zstd", "-dc"]}

# The root is the host's, read-only under a scratch overlay, so programs built here run there unchanged.
INIT = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /dev /host /scratch /new
mount -t proc proc /proc
mount -t devtmpfs dev /dev
# A module for a processor feature that the emulator lacks refuses to load, which is harmless.
for module in /modules/*; do insmod "$module" 2>/dev/null; done
set -e
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs -o mode=755 run /new/run
mkdir /new/run/shared
mount -t 9p -o trans=virtio,msize=512000 shared /new/run/shared
exec switch_root /new /bin/bash /run/shared/boot
"""


@dataclass(frozen=True)
class Image:
    kernel: Path
    initrd: Path
    # With one, the guest is an arm64 machine, and has these files in place of the host's.
    arm_root: Path | None = None

    @property
    def root(self) -> Path:
        return self.arm_root or Path("/")


def prepare_image(release: str = "", *, more_modules: str = "", arm_root: Path | None = None) -> Image:
    """`release` is a kernel's, or NEWEST. By default FUSIONPY_GUEST_KERNEL chooses, or else `choose_packages`."""
    if platform.machine() != "x86_64":
        raise UnavailableError("the guest needs an x86-64 host")
    if not Path("/dev/net/tun").exists():
        raise UnavailableError("the guest's network card needs /dev/net/tun")
    if missing := [name for name in PROGRAMS.split() if not shutil.which(name)]:
        raise UnavailableError(f"{', '.join(missing)} not found; ./run installs them")
    release = release or os.environ.get("FUSIONPY_GUEST_KERNEL", "")
    modules = f"{'' if release == NEWEST else CHECKSUM_MODULES} {MODULES} {more_modules}"
    recipe = hashlib.sha256(f"{release} {modules} {bool(arm_root)} {INIT}".encode()).hexdigest()[:16]
    directory = CACHE / f"guest-{recipe}"
    image = Image(directory / "vmlinuz", directory / "initrd", arm_root)
    if not image.initrd.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _build(release, modules, Path(scratch), image)
    return image


def choose_packages(available: list[str], release: str = "") -> tuple[str, list[str]]:
    """Returns a kernel release and its packages, from the names that apt knows."""
    # Debian's 6.12 series, Ubuntu 24.04's 6.8 series, then the newest general-purpose kernel.
    preferences = [
        r"6\.12\.\d+\+deb\d+-(amd64|arm64)",
        r"6\.8\.0-\d+-generic",
        r"[\d.+a-z]+(-\d+)?-(amd64|arm64|generic)",
    ]
    releases = [name.removeprefix("linux-image-") for name in available if re.match(r"linux-image-\d", name)]
    for pattern in [re.escape(release)] if release else preferences:
        if matches := [candidate for candidate in releases if re.fullmatch(pattern, candidate)]:
            newest = max(matches, key=_numbers_in)
            # Ubuntu ships its modules apart from the image, and soft-RoCE among the extra ones.
            names = [f"linux-{part}-{newest}" for part in ("image", "modules", "modules-extra")]
            return newest, [name for name in names if name in available]
    raise UnavailableError(f"apt knows no package linux-image-{release or '*'}")


def choose_newest(available: list[str]) -> tuple[str, list[str]]:
    """From 7.0 on, Debian splits a kernel into three packages."""
    releases = re.findall(r"^linux-modules-(\d[\d.]+\+deb\d+-amd64)$", "\n".join(available), re.MULTILINE)
    if not releases:
        raise UnavailableError(f"{NEWEST_SUITE} has no package linux-modules-*")
    newest = max(releases, key=_numbers_in)
    return newest, [f"linux-{part}-{newest}" for part in ("base", "binary", "modules")]


def _numbers_in(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)]


def _download(release: str, tree: Path, is_arm: bool) -> str:
    options = options_for_architecture("arm64") if is_arm else []
    if release == NEWEST:
        options = options_for_suite(NEWEST_SUITE)
    available = output("apt-cache", *options, "pkgnames", "linux-").decode().split()
    release, packages = choose_newest(available) if release == NEWEST else choose_packages(available, release)
    extract(packages, tree, options)
    return release


def _build(release: str, modules: str, scratch: Path, image: Image) -> None:
    unpacked, tree = scratch / "unpacked", scratch / "tree"
    release = with_current_lists(lambda: _download(release, unpacked, image.arm_root is not None))
    output("depmod", "-b", unpacked, release)

    # Decompressed here and numbered in load order, because both jobs are slow under emulation.
    (tree / "modules").mkdir(parents=True)
    listing = output("modprobe", "-d", unpacked, "-S", release, "-a", "--show-depends", *modules.split())
    for index, name in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", listing.decode(), re.MULTILINE))):
        (tree / f"modules/{index:03}.ko").write_bytes(output(*DECOMPRESSORS[Path(name).suffix], name))
    (tree / "bin").mkdir()
    shutil.copy(image.root / "bin/busybox", tree / "bin")
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    archive = output("cpio", "-o", "-H", "newc", "--quiet", cwd=tree, stdin=output("find", ".", cwd=tree))
    (scratch / "initrd").write_bytes(archive)
    places = (unpacked / f"boot/vmlinuz-{release}", unpacked / f"lib/modules/{release}/vmlinuz")
    next(place for place in places if place.is_file()).replace(image.kernel)
    (scratch / "initrd").replace(image.initrd)
