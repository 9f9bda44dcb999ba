"""The description of a cluster's hosts and volumes.

Its texts go into files for Corosync, DRBD and shell scripts, which have no common way to quote. So names and devices
are held to characters that mean nothing to any of them.
"""

import ipaddress
import re
from collections.abc import Hashable, Iterable
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config import faults
from fusionpy.config.checks import check_number, normal_path, parse_entries, refusal
from fusionpy.config.keys import keys_by_table
from fusionpy.config.referrals import Referral
from fusionpy.config.units import Seconds, parse_seconds
from fusionpy.errors import Setting, StartupError

MAX_HOSTS = 32
MAX_VOLUMES = 64
_MAX_LINKS = 8
_MAX_PROBES = 4
_NAME = (r"[A-Za-z][A-Za-z0-9_-]{0,31}", "up to 32 letters, digits, '_' and '-', beginning with a letter")
_HOST = (r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}(?<!\.)", "the name that `uname -n` prints")
_INTERFACE = (r"[A-Za-z0-9][A-Za-z0-9_.-]{0,14}(?<!\.)", "a name that `ip link` lists")
_PATH = (r"(/[A-Za-z0-9_.:+@=-]+)+", "a path of only letters, digits and _ . : + @ = -")
_OPTION = (r"[a-z0-9_]+(=[A-Za-z0-9_./:-]+)?", 'an option of XFS, such as "uquota"')
_AGENT = (r"fence_[A-Za-z0-9_-]+", 'a fence agent, such as "fence_ipmilan"')

# The same on every host, or by the host's name.
Device = str | dict[str, Any]


class Host(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    interface: str
    heartbeat: tuple[str, ...] | str
    fence: dict[str, Any]
    replication: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "name", _matching("host.name", self.name, _HOST))
        force_setattr(self, "interface", _matching("host.interface", self.interface, _INTERFACE))
        force_setattr(self, "heartbeat", _addresses("host.heartbeat", self.heartbeat, _MAX_LINKS))
        if self.replication is not None:
            force_setattr(self, "replication", _address("host.replication", self.replication))
        self.fence["agent"] = _matching("host.fence.agent", self.fence.get("agent", ""), _AGENT)
        for name, value in self.fence.items():
            _matching("host.fence", name, _NAME)
            # An agent reads its parameters as lines.
            if not isinstance(value, str | int) or not str(value).isprintable():
                raise refusal(f"host.fence.{name}", "expected one line of text, a whole number, true or false")


class Volume(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    address: str
    disk: Device
    directory: str = ""
    mount_options: tuple[str, ...] = ()
    metadata_disk: Device | None = None
    state_disk: Device | None = None
    minor: int | None = None
    dns_name: str | None = None
    export: tuple[dict[str, Any], ...] = ()
    settings: dict[str, Any] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "name", _matching("volume.name", self.name, _NAME))
        force_setattr(self, "address", _floating_address("volume.address", self.address))
        force_setattr(self, "directory", _path("volume.directory", self.directory or f"/srv/{self.name}"))
        if self.mount_options:
            options = parse_entries("volume.mount_options", self.mount_options, _mount_option)
            force_setattr(self, "mount_options", options)
        for key, device in self.devices().items():
            if isinstance(device, str):
                force_setattr(self, key, _path(f"volume.{key}", device))
            else:
                force_setattr(self, key, {host: _path(f"volume.{key}", path) for host, path in device.items()})
        if self.minor is not None:
            check_number("volume.minor", self.minor, 0, MAX_VOLUMES - 1)
        if self.dns_name is not None:
            try:
                force_setattr(self, "dns_name", Referral("/", self.dns_name).address)
            except StartupError:
                raise refusal("volume.dns_name", f"{self.dns_name!r} is not a host name") from None

    def devices(self) -> dict[str, Device]:
        keys = ("disk", "metadata_disk", "state_disk")
        return {key: device for key in keys if (device := getattr(self, key)) is not None}

    @property
    def ip(self) -> str:
        return self.address.partition("/")[0]

    @property
    def private_directory(self) -> str:
        """The mount that holds the server's own files."""
        return self.directory if self.state_disk is None else f"/var/lib/fusionpy-{self.name}"


class Description(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"hosts": "host", "volumes": "volume"}
):
    hosts: tuple[Host, ...]
    volumes: tuple[Volume, ...]
    probe: tuple[str, ...] | str
    name: str = "fusionpy"
    heartbeat_timeout: Seconds = 2
    common: dict[str, Any] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "name", _matching("name", self.name, _NAME))
        force_setattr(self, "probe", _addresses("probe", self.probe, _MAX_PROBES))
        force_setattr(self, "heartbeat_timeout", parse_seconds("heartbeat_timeout", self.heartbeat_timeout, 1, 30))
        if not 2 <= len(self.hosts) <= MAX_HOSTS:
            raise refusal("host", f"give from 2 to {MAX_HOSTS} [[host]] tables, not {len(self.hosts)}")
        if not 1 <= len(self.volumes) <= MAX_VOLUMES:
            raise refusal("volume", f"give from 1 to {MAX_VOLUMES} [[volume]] tables, not {len(self.volumes)}")
        self._check_links()
        self._check_storage()
        self._check_nothing_repeats()

    @property
    def is_replicated(self) -> bool:
        return any(host.replication for host in self.hosts)

    def minor_of(self, volume: Volume) -> int:
        return self.volumes.index(volume) if volume.minor is None else volume.minor

    def _check_links(self) -> None:
        first = self.hosts[0]
        for index, host in enumerate(self.hosts):
            if [":" in each for each in host.heartbeat] != [":" in each for each in first.heartbeat]:
                problem = f"give as many addresses as {first.name} has, with IPv4 and IPv6 in the same order"
                raise _fault(("host", index, "heartbeat"), problem)
            place = ("host", index, "replication")
            if self.is_replicated and not host.replication:
                raise _fault(place, "missing; give it for both hosts, or for none if they share disks")
            if self.is_replicated and index > 1:
                raise _fault(place, "DRBD replicates between two hosts; more hosts must share disks")
            if (":" in (host.replication or "")) != (":" in (first.replication or "")):
                raise _fault(place, "give both hosts IPv4 addresses, or both IPv6")

    def _check_storage(self) -> None:
        names = [host.name for host in self.hosts]
        for index, volume in enumerate(self.volumes):
            for key in ("metadata_disk", "minor"):
                if getattr(volume, key) is not None and not self.is_replicated:
                    raise _fault(
                        ("volume", index, key), "is DRBD's; remove it, or give each host a replication address"
                    )
            for key, device in volume.devices().items():
                if isinstance(device, dict) and not self.is_replicated:
                    raise _fault(("volume", index, key), "a shared disk must have one name on every host")
                if isinstance(device, dict) and set(device) != set(names):
                    raise _fault(("volume", index, key), f"give one device for each of {' and '.join(names)}")
            for other in self.volumes[:index]:
                inner, outer = sorted((volume.directory, other.directory), key=len, reverse=True)
                if other.name != volume.name and PurePosixPath(inner).is_relative_to(outer):
                    problem = f"{volume.directory} overlaps volume {other.name}'s; give each a directory of its own"
                    raise _fault(("volume", index, "directory"), problem)

    def _check_nothing_repeats(self) -> None:
        hosts, volumes = list(enumerate(self.hosts)), list(enumerate(self.volumes))
        _distinct((host.name.lower(), ("host", index, "name")) for index, host in hosts)
        _distinct((volume.name, ("volume", index, "name")) for index, volume in volumes)
        _distinct((self.minor_of(volume), ("volume", index, "minor")) for index, volume in volumes)
        # A probe that a host answers itself would never fail.
        addresses: list[tuple[str, Setting]] = [(each, ("probe",)) for each in self.probe]
        for index, host in hosts:
            addresses += [(each, ("host", index, "heartbeat")) for each in host.heartbeat]
            if host.replication and host.replication not in host.heartbeat:
                addresses.append((host.replication, ("host", index, "replication")))
            _distinct(
                (device_on(host, device), ("volume", number, key))
                for number, volume in volumes
                for key, device in volume.devices().items()
            )
        _distinct([*addresses, *((volume.ip, ("volume", index, "address")) for index, volume in volumes)])
        fences = [host.fence for host in self.hosts]
        for index, fence in enumerate(fences):
            if "ip" in fence and fence in fences[:index]:
                raise _fault(("host", index, "fence"), "is the same as another host's, so it would switch off that one")


def parse(document: dict[str, Any]) -> Description:
    """Any fault is a StartupError that knows its setting."""
    for key in document:
        if key in keys_by_table()[""]:
            raise _fault((key,), "is a server's setting; put it under [common], which is for every volume")
    return faults.convert_to(Description, document)


def device_on(host: Host, device: Device) -> str:
    return device if isinstance(device, str) else device[host.name]


def _fault(setting: Setting, problem: str) -> StartupError:
    return refusal(".".join(part for part in setting if isinstance(part, str)), problem, setting)


def _distinct(values: Iterable[tuple[Hashable, Setting]]) -> None:
    seen = set()
    for value, setting in values:
        if value in seen:
            raise _fault(setting, f"{value} is given twice; each needs its own")
        seen.add(value)


def _matching(key: str, value: object, form: tuple[str, str]) -> str:
    pattern, wanted = form
    if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
        raise refusal(key, f"expected {wanted}, not {value!r}")
    return value.strip()


def _path(key: str, value: object) -> str:
    return _matching(key, normal_path(key, value), _PATH)


def _mount_option(key: str, text: str) -> str:
    return _matching(key, text, _OPTION)


def _address(key: str, text: str) -> str:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        raise refusal(key, f"{text!r} is not an IP address; give one with no port or prefix") from None
    if "%" in text or address.is_unspecified or address.is_multicast or address.is_loopback:
        raise refusal(key, f"another host cannot reach {text!r}; give an ordinary address")
    return str(address)


def _addresses(key: str, value: tuple[str, ...] | str, most: int) -> tuple[str, ...]:
    addresses = parse_entries(key, [value] if isinstance(value, str) else value, _address)
    if len(addresses) > most:
        raise refusal(key, f"give at most {most} addresses")
    return addresses


def _floating_address(key: str, text: str) -> str:
    try:
        interface = ipaddress.ip_interface(text.strip())
    except ValueError:
        interface = None
    if interface is None or "/" not in text:
        raise refusal(key, f"expected an address with its network's prefix, as in 192.0.2.10/24, not {text!r}")
    _address(key, text.partition("/")[0])
    if interface.ip == interface.network.network_address and interface.network.num_addresses > 2:
        raise refusal(key, f"{interface} is a network; give a spare address in it")
    return str(interface)
