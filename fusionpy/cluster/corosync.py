"""corosync.conf."""

from fusionpy.cluster.description import Description, Host


def text_of(cluster: Description) -> str:
    nodes = "".join(_node(number, host) for number, host in enumerate(cluster.hosts, 1))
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
    # A host that is silent for this many milliseconds is given up.
    token: {1000 * cluster.heartbeat_timeout}
    token_coefficient: 0
}}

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


def _node(number: int, host: Host) -> str:
    links = "".join(f"        ring{link}_addr: {address}\n" for link, address in enumerate(host.heartbeat))
    return f"    node {{\n        name: {host.name}\n        nodeid: {number}\n{links}    }}\n"
