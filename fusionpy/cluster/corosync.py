"""corosync.conf."""

from fusionpy.cluster.description import Description, Host


def text_of(cluster: Description) -> str:
    nodes = "".join(_node(number, host) for number, host in enumerate(cluster.hosts, 1))
    token = 825 * cluster.heartbeat_timeout
    links = "".join(_link(number, token) for number in range(len(cluster.hosts[0].heartbeat)))
    two_node = (
        "    # One host may go on alone once it has fenced the other. A cold start waits for both.\n    two_node: 1\n"
    )
    return f"""\
# /etc/corosync/corosync.conf, the same on every host. The key is /etc/corosync/authkey, from corosync-keygen.

totem {{
    version: 2
    cluster_name: {cluster.name}
    crypto_cipher: aes256
    crypto_hash: sha256
    # In milliseconds. A host is missed after the first, and fenced unless it answers within the second.
    token: {token}
    consensus: {token * 6 // 5}
    token_coefficient: 0
{links}}}

nodelist {{
{nodes}}}

quorum {{
    provider: corosync_votequorum
{two_node if len(cluster.hosts) == 2 else ""}}}

system {{
    # Real-time priority, so that a busy host is not taken for a dead one.
    sched_rr: yes
    move_to_root_cgroup: no
}}

logging {{
    to_syslog: yes
}}
"""


def _link(number: int, token: int) -> str:
    return f"""\
    interface {{
        linknumber: {number}
        # A host that has stalled is heard again only after two pings. By default, they would take most of its time.
        knet_ping_interval: 100
        knet_ping_timeout: {token // 2}
    }}
"""


def _node(number: int, host: Host) -> str:
    links = "".join(f"        ring{link}_addr: {address}\n" for link, address in enumerate(host.heartbeat))
    return f"    node {{\n        name: {host.name}\n        nodeid: {number}\n{links}    }}\n"
