"""Whether a cluster's replicas are whole, and whether it can fence its nodes, or else may mount a volume twice."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from fusionpy.cluster import replicas
from fusionpy.doctor.findings import Check, Finding
from fusionpy.doctor.host import Host, NoAnswer

_CHECK = Check("cluster.fencing", "Pacemaker")
_REPLICA = "cluster.replica"
_FALSE = ("false", "no", "n", "off", "0")
_ADD_DEVICE = "add a fence device (a stonith resource) that covers every node; see docs/cluster.md"


def examine(host: Host, has_volumes: bool) -> Iterator[Finding]:
    """Says nothing of a host that is in no cluster."""
    yield from _examine_replicas(host)
    if not (has_volumes or host.tool("cibadmin")):
        return
    try:
        cib = ElementTree.fromstring(host.run("cibadmin", "--query"))
    except (NoAnswer, ElementTree.ParseError) as error:
        yield _CHECK.unchecked(f"fencing is not known: {error}", "on a cluster's node, start Pacemaker and use sudo")
    else:
        yield _check_fencing(cib)


def _examine_replicas(host: Host) -> Iterator[Finding]:
    try:
        found = replicas.of_volumes(host.root)
    except OSError as error:
        yield Check(_REPLICA, "DRBD").unchecked(f"cannot read {error.filename}: {error.strerror}", "use sudo")
        return
    for volume, replica in found:
        check = Check(_REPLICA, f"replica of volume {volume} ({replica.device})")
        text, remedy = replica.describe(volume)
        if remedy is None:
            yield check.ok(text)
        else:
            yield (check.warning if replica.state is replicas.State.BEHIND else check.problem)(text, remedy)


def _check_fencing(cib: ElementTree.Element) -> Finding:
    # Later releases say "fencing" for "stonith".
    options = _pairs(cib, "configuration/crm_config/cluster_property_set")
    for name in ("stonith-enabled", "fencing-enabled"):
        if options.get(name, "").lower() in _FALSE:
            return _CHECK.problem(
                f"there is no fencing ({name} is {options[name]}), so two nodes may mount one volume and destroy it",
                f"{_ADD_DEVICE}; then crm_attribute --name {name} --update true",
            )
    if any(re.search("[1-9]", options.get(f"{word}-watchdog-timeout", "")) for word in ("stonith", "fencing")):
        return _CHECK.ok("fencing is on, by watchdog")
    devices = list(_enabled_devices(cib.findall("configuration/resources/*")))
    if not devices:
        return _CHECK.problem(
            "there is no fencing: no fence device is enabled, so no volume can fail over", _ADD_DEVICE
        )
    nodes = [node.get("uname", "") for node in cib.findall("configuration/nodes/node")]
    if uncovered := [node for node in nodes if not any(_may_fence(device, node) for device in devices)]:
        return _CHECK.problem(f"there is no fencing of {', '.join(uncovered)}: no fence device lists it", _ADD_DEVICE)
    return _CHECK.ok(f"fencing is on, by {', '.join(device.get('id', '') for device in devices)}")


def _pairs(element: ElementTree.Element, path: str) -> dict[str, str]:
    return {pair.get("name", ""): pair.get("value", "") for pair in element.findall(f"{path}/nvpair")}


def _enabled_devices(resources: list[ElementTree.Element]) -> Iterator[ElementTree.Element]:
    for resource in resources:
        if _pairs(resource, "meta_attributes").get("target-role", "").lower() == "stopped":
            continue
        if resource.tag in ("clone", "group"):
            yield from _enabled_devices(list(resource))
        elif resource.get("class") == "stonith":
            yield resource


def _may_fence(device: ElementTree.Element, node: str) -> bool:
    """A device with no list of its own is asked at the time."""
    settings = _pairs(device, "instance_attributes")
    listed = re.split(r"[\s,;:=]+", f"{settings.get('pcmk_host_list', '')} {settings.get('pcmk_host_map', '')}".lower())
    return node.lower() in listed or not any(listed) or settings.get("pcmk_host_check", "static-list") != "static-list"
