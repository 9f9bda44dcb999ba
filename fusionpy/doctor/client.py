"""What an NFS mount really does, from the client's own counters."""

import os
from collections.abc import Iterator, Sequence

from fusionpy import mounts
from fusionpy.doctor.addresses import check_addresses
from fusionpy.doctor.findings import Check, Finding, command
from fusionpy.doctor.host import Host, number_of

_FULL_TRANSFER = 1 << 20
_ADVISED_READAHEAD_KIB = 16384
_LEAST_READS_AHEAD = 4
# Their checksums and ciphers cover the data, so it travels inside the message (RFC 8166 section 8.2.2.3).
_WRAPPING_FLAVORS = ("krb5i", "krb5p")
# Places among an RDMA connection's counters, from xprt_rdma_print_stats in net/sunrpc/xprtrdma/transport.c.
# The server takes a WRITE's data with RDMA Reads, and delivers a READ's with RDMA Writes.
_READ_SEGMENTS, _WRITE_SEGMENTS, _BAD_REPLIES = 10, 11, 19


def can_place_directly(nfs: mounts.Nfs) -> bool:
    return nfs.transports == {"rdma"} and nfs.options.get("sec") not in _WRAPPING_FLAVORS


def examine(
    host: Host, mount: mounts.Entry, nfs: mounts.Nfs, neighbours: Sequence[mounts.Entry], has_card: bool
) -> Iterator[Finding]:
    subject = subject_of(mount)
    yield _check_transport(Check("mount.transport", subject), mount, nfs, neighbours, has_card)
    yield check_addresses(Check("mount.address", subject), host, mount, nfs, neighbours)
    yield _check_placement(Check("mount.placement", subject), mount, nfs)
    yield _check_sizes(Check("mount.rsize", subject), nfs)
    yield _check_connections(Check("mount.nconnect", subject), nfs)
    yield _check_readahead(Check("mount.readahead", subject), host, mount, int(nfs.options["rsize"]))
    if soft := {"soft", "softerr"}.intersection(nfs.options):
        yield Check("mount.hard", subject).warning(
            f"it is mounted {soft.pop()}, so a server's restart can fail writes and lose data", "mount it with hard"
        )


def subject_of(mount: mounts.Entry) -> str:
    return f"mount {mount.mount_point}"


def _check_transport(
    check: Check, mount: mounts.Entry, nfs: mounts.Nfs, neighbours: Sequence[mounts.Entry], has_card: bool
) -> Finding:
    text = f"{mount.source} is NFS {nfs.options['vers']} over {' and '.join(sorted(nfs.transports)).upper()}"
    if nfs.transports == {"rdma"}:
        return check.ok(text)
    if nfs.xprtsec:
        return check.ok(f"{text} with xprtsec={nfs.xprtsec}, which RDMA cannot have")
    protocol = "rdma6" if mount.source.startswith("[") else "rdma"
    again = command("mount", "-t", "nfs", "-o", f"proto={protocol},port=20049", mount.source, mount.mount_point)
    if not has_card:
        return check.warning(f"{text}, and this machine has no RDMA device", f"fit a card, unmount, then {again}")
    server = mount.source.partition(":/")[0]
    others = [other.mount_point for other in neighbours if other.is_nfs and other.source.partition(":/")[0] == server]
    return check.problem(
        f"{text}, not RDMA; mounts of one server share the first one's connection, whatever they ask for",
        f"unmount every mount of this server, under any of its addresses: {command('umount', *others)}; then {again}",
    )


def _check_placement(check: Check, mount: mounts.Entry, nfs: mounts.Nfs) -> Finding:
    if nfs.xprtsec:
        return check.note("there is no direct placement under TLS", "if the network is trusted, mount over RDMA")
    if nfs.transports != {"rdma"}:
        return check.warning("there is no direct placement: over TCP the client copies all data", "mount over RDMA")
    if not can_place_directly(nfs):
        return check.warning(
            f"there is no direct placement: under sec={nfs.options['sec']} the client copies all data",
            "if the network is trusted, mount with sec=krb5",
        )
    counters = [connection.counters for connection in nfs.connections]
    if not counters or min(map(len, counters)) <= _BAD_REPLIES:
        return check.unchecked("this kernel does not count RDMA's transfers", "upgrade the client's kernel")
    written, read, bad = (sum(each[at] for each in counters) for at in (_READ_SEGMENTS, _WRITE_SEGMENTS, _BAD_REPLIES))
    if bad:
        return check.warning(f"the client has refused {bad:,} malformed replies", "see dmesg and the server's log")
    if not (read or written):
        source = f"if={os.path.join(mount.mount_point, 'FILE')}"
        return check.unchecked(
            "direct placement is possible, but no large transfer has shown it yet",
            f"{command('dd', source, 'of=/dev/null', 'bs=1M', 'count=1', 'iflag=direct')}, and run doctor again",
        )
    return check.ok(f"direct placement is in use: {read:,} segments for reads and {written:,} for writes")


def _check_sizes(check: Check, nfs: mounts.Nfs) -> Finding:
    rsize, wsize = int(nfs.options["rsize"]), int(nfs.options["wsize"])
    text = f"rsize is {rsize >> 10} KiB and wsize {wsize >> 10} KiB"
    if min(rsize, wsize) >= _FULL_TRANSFER:
        return check.ok(text)
    return check.warning(f"{text}, so large transfers take more calls", "mount without rsize and wsize, to get 1 MiB")


def _check_connections(check: Check, nfs: mounts.Nfs) -> Finding:
    asked, count = int(nfs.options.get("nconnect", 1)), len(nfs.connections)
    if count < asked:
        return check.warning(
            f"nconnect is {asked}, but the mount has {count} of those connections",
            "upgrade the client's kernel: older ones ignore nconnect over RDMA",
        )
    if count > 1:
        return check.ok(f"it has {count} connections")
    return check.note(
        "it has one connection, which may limit many small transfers at once",
        "give nconnect=4 to the first mount of this server; older kernels ignore it over RDMA",
    )


def _check_readahead(check: Check, host: Host, mount: mounts.Entry, rsize: int) -> Finding:
    setting = f"class/bdi/{mount.device}/read_ahead_kb"
    if (kib := number_of(host.sys / setting)) is None:
        return check.unchecked(f"its readahead is not known, as /sys/{setting} cannot be read", "mount /sys")
    if kib * 1024 >= _LEAST_READS_AHEAD * max(rsize, _FULL_TRANSFER):
        return check.ok(f"readahead is {kib:,.0f} KiB")
    return check.warning(
        f"readahead is {kib:,.0f} KiB, so buffered and mapped reads wait for each call in turn",
        f"echo {_ADVISED_READAHEAD_KIB} >/sys/{setting}; to keep that, install deploy/client/99-readahead-nfs.rules",
    )
