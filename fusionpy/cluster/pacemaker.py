"""Pacemaker's configuration, for `cibadmin`."""

import collections
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fusionpy.cluster import drbd
from fusionpy.cluster.description import Description, Host, Volume
from fusionpy.cluster.volumes import config_path
from fusionpy.errors import StartupError

_OPTIONS = {
    # XFS is destroyed if two hosts mount it. Only fencing prevents that.
    "stonith-enabled": True,
    "stonith-action": "off",
    "fence-reaction": "stop",
    "no-quorum-policy": "stop",
    # A file server's load average is high when all is well, and must not slow a failover.
    "load-threshold": "0%",
    "dc-deadtime": "5s",
}
_RESOURCE_DEFAULTS = {
    # Every move is a pause, so a volume stays where it is when a host comes back.
    "resource-stickiness": 1000,
    # A server that fails is restarted in place. The third failure, with under 10 minutes between them, moves it.
    "migration-threshold": 3,
    "failure-timeout": "10min",
}
# Two hosts that lose sight of each other both shoot. The first in the description has this head start.
_FENCE_DELAY = "5s"
_PROBE = "client-network"
_PROBE_INTERVAL = 2
_PINGS = 2
# More than a volume's stickiness and DRBD's own scores, and finite: with no host better off, nothing stops or moves.
_REACHABLE_SCORE = 100_000
_HOME_SCORE = 100


def text_of(cluster: Description) -> str:
    root = Element("configuration")
    _pairs(_add(root, "crm_config"), "cluster_property_set", "cib-bootstrap-options", _OPTIONS)
    _add(root, "nodes")
    resources, constraints = _add(root, "resources"), _add(root, "constraints")
    for host in cluster.hosts:
        _add_fence_device(cluster, host, resources, constraints)
    _add_probe(cluster, resources)
    for volume in cluster.volumes:
        _add_volume(cluster, volume, resources, constraints)
        if cluster.is_replicated:
            _add_replicas(cluster, volume, resources, constraints)
    if not cluster.is_replicated and len(cluster.volumes) > 1:
        # Volumes keep apart while there are hosts enough, but none is moved for that.
        apart = _add(_add(constraints, "rsc_colocation", id="spread", score=-10), "resource_set", id="spread-volumes")
        for volume in cluster.volumes:
            _add(apart, "resource_ref", id=_group_of(volume))
    _pairs(_add(root, "rsc_defaults"), "meta_attributes", "resource-defaults", _RESOURCE_DEFAULTS)
    _pairs(_add(root, "op_defaults"), "meta_attributes", "operation-defaults", {"timeout": "60s"})
    _check_ids(root)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _add_fence_device(cluster: Description, host: Host, resources: Element, constraints: Element) -> None:
    name, settings = f"fence-{host.name}", {"pcmk_host_list": host.name}
    if len(cluster.hosts) == 2 and host is cluster.hosts[0]:
        settings["pcmk_delay_base"] = _FENCE_DELAY
    settings |= host.fence
    _primitive(resources, name, f"stonith::{settings.pop('agent')}", settings, {"": "10min"})
    _add(constraints, "rsc_location", id=f"{name}-elsewhere", rsc=name, node=host.name, score="-INFINITY")


def _add_probe(cluster: Description, resources: Element) -> None:
    # Longer than a round of pings, so that Pacemaker learns of a loss that all hosts share from all at once.
    dampen = _PROBE_INTERVAL + (_PINGS + 1) * len(cluster.probe) + cluster.heartbeat_timeout
    settings = {"name": _PROBE, "host_list": " ".join(cluster.probe), "dampen": f"{dampen}s"}
    settings |= {"attempts": str(_PINGS), "timeout": "1", "use_fping": "0"}
    clone = _add(resources, "clone", id=f"{_PROBE}-probes")
    _primitive(clone, _PROBE, "ocf:pacemaker:ping", settings, {"": f"{_PROBE_INTERVAL}s"})


def _add_volume(cluster: Description, volume: Volume, resources: Element, constraints: Element) -> None:
    """It starts in this order, and stops in reverse: clients are told while the address is still there."""
    name = _group_of(volume)
    group = _add(resources, "group", id=name)
    disk = drbd.device_of(cluster, volume) if cluster.is_replicated else volume.disk
    _add_mount(group, f"{volume.name}-mount", disk, volume.directory, volume.mount_options)
    if volume.state_disk is not None:
        disk = drbd.device_of(cluster, volume, is_state=True) if cluster.is_replicated else volume.state_disk
        _add_mount(group, f"{volume.name}-state", disk, volume.private_directory)
    _add_address(cluster, volume, group)
    settings = {"name": volume.name, "config": config_path(volume)}
    _primitive(group, f"{volume.name}-server", "ocf:fusionpy:server", settings, {"": "5s"})
    location = _add(constraints, "rsc_location", id=f"{name}-reachable", rsc=name)
    rule = _add_rule(location, _REACHABLE_SCORE, attribute=_PROBE, operation="gt", value=0, type="number")
    # A host that has just joined reports seconds later. A volume that was moved to it meanwhile must stay.
    rule.set("boolean-op", "or")
    _add(rule, "expression", id=f"{name}-reachable.unknown", attribute=_PROBE, operation="not_defined")


def _add_mount(group: Element, name: str, device: object, directory: str, options: tuple[str, ...] = ()) -> None:
    # Programs that still use the volume are ended. A stop that gave up on them after 6 s would get the host fenced.
    settings = {"device": device, "directory": directory, "fstype": "xfs", "force_unmount": "safe", "fast_stop": "no"}
    if options:
        settings["options"] = ",".join(options)
    _primitive(group, name, "ocf:heartbeat:Filesystem", settings, {"": "30s"})


def _add_address(cluster: Description, volume: Volume, group: Element) -> None:
    # Without the interface's name, the agent can neither keep nor remove an address on a link that is down.
    name, usual = f"{volume.name}-address", cluster.hosts[0].interface
    settings = {"ip": volume.ip, "cidr_netmask": volume.address.partition("/")[2], "nic": usual}
    address = _primitive(group, name, "ocf:heartbeat:IPaddr2", settings, {"": "30s"})
    for host in cluster.hosts:
        if host.interface != usual:
            own = _add(address, "instance_attributes", id=f"{name}.on-{host.name}", score=1)
            _add_rule(own, "INFINITY", attribute="#uname", operation="eq", value=host.name)
            _add(own, "nvpair", id=f"{name}.on-{host.name}.nic", name="nic", value=host.interface)


def _add_replicas(cluster: Description, volume: Volume, resources: Element, constraints: Element) -> None:
    name, group = f"{volume.name}-replicas", _group_of(volume)
    clone = _add(resources, "clone", id=name)
    limits = {"clone-max": 2, "clone-node-max": 1, "promoted-max": 1, "promoted-node-max": 1}
    _pairs(clone, "meta_attributes", f"{name}.meta", {"promotable": True, "notify": True, **limits})
    settings = {"drbd_resource": drbd.resource_of(volume), "unfence_if_all_uptodate": True}
    _primitive(clone, f"{volume.name}-replica", "ocf:linbit:drbd", settings, {"Promoted": "10s", "Unpromoted": "11s"})
    on_primary = {"with-rsc": name, "with-rsc-role": "Promoted"}
    _add(constraints, "rsc_colocation", id=f"{group}-on-primary", score="INFINITY", rsc=group, **on_primary)
    after_promotion = {"first": name, "first-action": "promote", "then": group, "then-action": "start"}
    _add(constraints, "rsc_order", id=f"{group}-after-promotion", **after_promotion)
    home = cluster.hosts[cluster.volumes.index(volume) % 2]
    _add(constraints, "rsc_location", id=f"{group}-home", rsc=group, node=home.name, score=_HOME_SCORE)


def _group_of(volume: Volume) -> str:
    return f"volume-{volume.name}"


def _primitive(
    parent: Element, name: str, agent: str, settings: Mapping[str, object], monitors: Mapping[str, str]
) -> Element:
    """`monitors` has an interval for each role, or for none."""
    parts = {key: part for key, part in zip(("class", "provider", "type"), agent.split(":"), strict=True) if part}
    primitive = _add(parent, "primitive", id=name, **parts)
    _pairs(primitive, "instance_attributes", f"{name}.settings", settings)
    operations = _add(primitive, "operations")
    for role, interval in monitors.items():
        monitor = _add(operations, "op", id=f"{name}.monitor{role}", name="monitor", interval=interval, timeout="60s")
        if role:
            monitor.set("role", role)
    return primitive


def _add_rule(parent: Element, score: object, **expression: object) -> Element:
    rule = _add(parent, "rule", id=f"{parent.get('id')}.rule", score=score)
    _add(rule, "expression", id=f"{parent.get('id')}.test", **expression)
    return rule


def _pairs(parent: Element, tag: str, name: str, values: Mapping[str, object]) -> None:
    pairs = _add(parent, tag, id=name)
    for key, value in values.items():
        _add(pairs, "nvpair", id=f"{name}.{key}", name=key, value=value)


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    texts = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, texts)


def _check_ids(root: Element) -> None:
    ids = collections.Counter(each.get("id") for each in root.iterfind(".//*[@id]") if each.tag != "resource_ref")
    name, count = ids.most_common(1)[0]
    if count > 1:
        raise StartupError(f"two of Pacemaker's parts would both be called {name}; rename the volume", ("volume",))
