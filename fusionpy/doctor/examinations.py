"""Gathers the findings about a server's host, or about a client's mount. Nothing here waits without a limit."""

import dataclasses
import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fusionpy import mounts
from fusionpy._native.transport import verbs_devices
from fusionpy.config import Config, Export, Threads
from fusionpy.config.server import NFS_PORT
from fusionpy.doctor import (
    cards,
    client,
    cluster,
    delegations,
    gpudirect,
    kernel,
    keytab,
    numa,
    process,
    queue_pairs,
    servers,
    smb,
    tls,
    tls_client,
    volumes,
)
from fusionpy.doctor.findings import Check, Finding
from fusionpy.doctor.host import Host
from fusionpy.doctor.probes import Probe
from fusionpy.rpc.devices import describe_devices
from fusionpy.server.facts import Process
from fusionpy.server.preflight import raise_limits
from fusionpy.smb.shares import is_wanted

# For one answer from a volume or a server, and for a group of checks.
_ANSWER_SECONDS = 10
_GROUP_SECONDS = 30
_DISK_REMEDY = "look for disk errors in dmesg"


class _Group:
    """Checks that run beside the others, and whose failure leaves those standing."""

    def __init__(self, check: Check, examine: Callable[[], Iterable[Finding]]) -> None:
        self._check = check
        self._probe = Probe(lambda: list(examine()), _GROUP_SECONDS)

    def findings(self) -> list[Finding]:
        try:
            return self._probe.result()
        except TimeoutError:
            return [self._check.unchecked(f"no answer in {_GROUP_SECONDS} s", "look for hung tasks in dmesg")]
        except Exception as error:
            return [self._check.unchecked(f"the check failed: {error!r}", "report this as a fault of fusionpy")]


def examine_server(
    host: Host, state_dirs: Mapping[str, str | None], config_file: Path | None, ask: servers.Ask
) -> Iterator[Finding]:
    """`state_dirs` has the name of each that is a cluster's volume. With none, the file's own is used."""
    hardware = _examine_cards(host, is_client=False)
    has_volumes = any(state_dirs.values())
    fencing = _Group(Check("cluster.fencing", "Pacemaker"), lambda: cluster.examine(host, has_volumes))
    survey = servers.Survey(ask, _ANSWER_SECONDS)
    yield from survey.find(state_dirs, config_file)
    card_count = sum(bool(cards.active_ports(card)) for card in cards.cards_of(host))
    for subject, facts in survey.running.items():
        yield from servers.examine(subject, facts)
        yield from process.examine(subject, facts.process, facts.config.threads, card_count)
        yield delegations.examine(host, subject, facts.config.lease, is_running=True)
    # As a server would.
    raise_limits()
    trials = _Group(Check("rdma.queue_pair", "RDMA"), lambda: _try_queue_pairs(host))
    processes = [facts.process for facts in survey.running.values()] or [Process.this_one()]
    if survey.is_idle:
        pools = survey.configs[0].threads if survey.configs else Threads()
        subject = "a server started from this shell"
        yield from process.examine(subject, processes[0], pools, card_count)
        for config in survey.configs[:1]:
            yield delegations.examine(host, subject, config.lease, is_running=False)
    yield from kernel.examine(host)
    yield from hardware.findings()
    yield from trials.findings()
    drives: dict[str, Sequence[Path]] = {}
    yield from _examine_volumes(host, survey.configs, drives)
    yield from numa.examine(host, drives, {core for each in processes for core in each.cores})
    for settings in dict.fromkeys(config.kerberos for config in survey.configs if config.kerberos):
        check = Check("keytab.key", f"keytab {settings.keytab}")
        yield from _Group(check, functools.partial(keytab.examine, host, settings)).findings()
    if survey.configs and not any(config.kerberos for config in survey.configs):
        yield Check("keytab.key", "Kerberos").ok("it is off, so no keytab is needed")
    for config in filter(is_wanted, survey.configs):
        yield from _Group(Check("smb.users", "SMB"), functools.partial(smb.examine, config)).findings()
    loaded = {facts.config.tls: facts.tls_digest for facts in survey.running.values()}
    for config in survey.configs:
        if config.tls:
            examine = functools.partial(tls.examine, host, config, config.tls, loaded.get(config.tls))
            yield from _Group(Check("tls.files", f"certificate {config.tls.certificate}"), examine).findings()
    yield from fencing.findings()


def _examine_cards(host: Host, is_client: bool = True) -> _Group:
    def examine() -> Iterator[Finding]:
        verbs_devices.refresh()
        return cards.examine(host, describe_devices(), verbs_devices.names_with_provider(), is_client)

    return _Group(Check("rdma.device", "RDMA"), examine)


def _try_queue_pairs(host: Host) -> Iterator[Finding]:
    devices = verbs_devices.refresh()
    return queue_pairs.examine(host, devices, verbs_devices.names_with_provider())


def _examine_volumes(host: Host, configs: Sequence[Config], drives: dict[str, Sequence[Path]]) -> Iterator[Finding]:
    """Also fills `drives`."""
    exports = [export for config in configs for export in config.exports]
    probes = [Probe(functools.partial(volumes.read_volume, export.path), _ANSWER_SECONDS) for export in exports]
    by_device: dict[str, tuple[volumes.Volume, list[Export]]] = {}
    for export, probe in zip(exports, probes, strict=True):
        check = Check("volume.file_system", f"export {export.path}")
        try:
            volume = probe.result()
        except TimeoutError:
            yield check.problem(f"its volume gave no answer in {_ANSWER_SECONDS} s", _DISK_REMEDY)
        except PermissionError:
            yield check.unchecked("this user cannot open it", "run doctor as root (sudo)")
        except OSError as error:
            if export.mount_point and error.errno == errno.ENOENT:
                yield check.note("it is served only once its mount_point is mounted", "mount its volume")
                continue
            remedy = _DISK_REMEDY if error.errno == errno.EIO else "mount its volume, or correct the path"
            yield check.problem(f"it cannot be opened: {error.strerror or error}", remedy)
        else:
            by_device.setdefault(volume.mount.device, (volume, []))[1].append(export)
    for volume, its_exports in by_device.values():
        yield from volumes.examine(host, volume, its_exports)
        drives[volumes.subject_of(volume)] = [route[-1] for route in volumes.routes_to_drives(host, volume)]


def examine_mount(host: Host, path: str) -> Iterator[Finding]:
    """`path` is absolute."""
    check = Check("mount.answers", f"mount {path}")
    # Finding the mount mostly needs no call to the server, and statvfs always does.
    finding = Probe(lambda: _mount_holding(path), _ANSWER_SECONDS)
    answering = Probe(lambda: os.statvfs(path), _ANSWER_SECONDS)
    mount: mounts.Entry | None
    try:
        mount = finding.result()
    except OSError:
        mount = _mount_by_name(path)
    check = dataclasses.replace(check, subject=client.subject_of(mount)) if mount and mount.is_nfs else check
    try:
        answering.result()
    except TimeoutError:
        yield check.problem(
            f"it gave no answer in {_ANSWER_SECONDS} s", "check the network, and on the server run fusionpy doctor"
        )
    except OSError as error:
        remedy = (
            "unmount it, and mount it again" if error.errno == errno.ESTALE else "give a directory that you can reach"
        )
        yield check.problem(f"{path} cannot be reached: {error.strerror or error}", remedy)
    else:
        if mount and mount.is_nfs:
            yield check.ok("its server answers")
        else:
            kind = f"{mount.file_system} (mounted on {mount.mount_point})" if mount else "an unlisted mount"
            yield check.problem(
                f"it is on {kind}, not on NFS", "mount the share there; `findmnt -t nfs4` lists those that are"
            )
    if mount and mount.is_nfs:
        yield from _examine_nfs(host, mount)


def examine_tls(host: Host, server: str, port: int, shows_certificate: bool = True) -> list[Finding]:
    examine = functools.partial(tls_client.examine, host, server, port, shows_certificate)
    return _Group(Check("tls.handshake", f"TLS to {server}"), examine).findings()


def _examine_nfs(host: Host, mount: mounts.Entry) -> Iterator[Finding]:
    try:
        nfs = mounts.parse_nfs(mount.mount_point, mounts.read_table("mountstats"))
    except (OSError, ValueError):
        check = Check("mount.transport", client.subject_of(mount))
        yield check.unchecked("/proc/self/mountstats says nothing of it", "run doctor again, as root (sudo)")
        return
    has_card = bool(cards.cards_of(host))
    yield from client.examine(host, mount, nfs, mounts.read_entries(), has_card)
    if xprtsec := nfs.xprtsec:
        server, port = mount.source.partition(":/")[0].strip("[]"), int(nfs.options.get("port", 0)) or NFS_PORT
        yield from examine_tls(host, server, port, shows_certificate=xprtsec == "mtls")
    elif has_card:
        yield from _examine_cards(host).findings()
    direct = client.can_place_directly(nfs)
    yield from _Group(Check("gds.gpu", "GPUDirect Storage"), lambda: gpudirect.examine(host, direct)).findings()


def _mount_holding(path: str) -> mounts.Entry:
    # With the slash, an automounter mounts the directory.
    return mounts.holding(os.open(f"{path}/" if os.path.isdir(path) else path, os.O_PATH))


def _mount_by_name(path: str) -> mounts.Entry | None:
    """Of mounts on one point, the last is on top."""
    above = [entry for entry in reversed(mounts.read_entries()) if Path(path).is_relative_to(entry.mount_point)]
    return max(above, key=lambda entry: len(entry.mount_point), default=None)
