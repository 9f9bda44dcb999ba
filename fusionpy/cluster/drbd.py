"""A volume's resource file, for the DRBD 8.4 that is part of Linux."""

import secrets

from fusionpy.cluster.description import Description, Host, Volume, device_on
from fusionpy.cluster.replicas import RESOURCE_PREFIX

_FIRST_PORT = 7788
_FIRST_STATE_MINOR = 100
_SLOWEST_DISK_SECONDS = 30


def resource_of(volume: Volume) -> str:
    return RESOURCE_PREFIX + volume.name


def device_of(cluster: Description, volume: Volume, is_state: bool = False) -> str:
    return f"/dev/drbd{cluster.minor_of(volume) + _FIRST_STATE_MINOR * is_state}"


def text_of(cluster: Description, volume: Volume) -> str:
    seconds = cluster.heartbeat_timeout
    hosts = "".join(_host(cluster, volume, host) for host in cluster.hosts)
    return f"""\
# /etc/drbd.d/{resource_of(volume)}.res, the same on both hosts. Only root may read it.

resource "{resource_of(volume)}" {{
    net {{
        # A write is done when both hosts have it.
        protocol C;
        # Whoever could pass for the other host could read and replace the volume.
        cram-hmac-alg sha256;
        shared-secret "{secrets.token_hex(24)}";
        # DRBD gives a host up about when Corosync does. The first two are in tenths of a second.
        timeout {10 * seconds};
        ping-timeout {5 * seconds};
        ping-int {seconds + 1};
        connect-int {seconds + 1};
        ko-count {max(2, _SLOWEST_DISK_SECONDS // seconds)};
        max-buffers 16384;
    }}
    disk {{
        # Without its peer, a host writes nothing until Pacemaker has barred the other replica from serving.
        fencing resource-and-stonith;
        on-io-error detach;
        al-extents 6433;
        c-fill-target 1M;
        c-max-rate 1G;
    }}
    handlers {{
        fence-peer "/usr/lib/drbd/crm-fence-peer.sh";
        after-resync-target "/usr/lib/drbd/crm-unfence-peer.sh";
        # For a link that returns with nothing to copy. Pacemaker's monitor calls it.
        unfence-peer "/usr/lib/drbd/crm-unfence-peer.sh";
    }}
{hosts}}}
"""


def _host(cluster: Description, volume: Volume, host: Host) -> str:
    metadata = "internal" if volume.metadata_disk is None else f'"{device_on(host, volume.metadata_disk)}"'
    disks = [(device_on(host, volume.disk), metadata)]
    if volume.state_disk is not None:
        disks.append((device_on(host, volume.state_disk), "internal"))
    address = f"ipv6 [{host.replication}]" if ":" in str(host.replication) else host.replication
    lines = [f"address {address}:{_FIRST_PORT + cluster.minor_of(volume)};"]
    for number, (disk, metadata) in enumerate(disks):
        device = device_of(cluster, volume, is_state=bool(number))
        lines.append(f'volume {number} {{ device {device}; disk "{disk}"; meta-disk {metadata}; }}')
    body = "".join(f"        {line}\n" for line in lines)
    return f'    on "{host.name}" {{\n{body}    }}\n'
