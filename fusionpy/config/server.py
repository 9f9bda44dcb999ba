"""The settings at the top of the file, and the tables that they hold."""

import ipaddress
import os

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.audit import Audit
from fusionpy.config.checks import check_flag, check_number, check_table, items, normal_path, parse_entries, refusal
from fusionpy.config.clients import normal_clients
from fusionpy.config.exports import Export, refuse_equal_share_names, refuse_kerberos_flavors, refuse_unoffered_xprtsec
from fusionpy.config.identity import Identity
from fusionpy.config.kerberos import Kerberos
from fusionpy.config.limits import Limit, distinct_limits
from fusionpy.config.log import Log
from fusionpy.config.pseudo_paths import pseudo_paths
from fusionpy.config.referrals import Referral, foreign_referrals
from fusionpy.config.smb import Smb
from fusionpy.config.tls import Tls
from fusionpy.config.units import Seconds, parse_seconds, parse_space

DEFAULT_STATE_DIR = "/var/lib/fusionpy"
NFS_PORT = 2049
MAX_PORT = 65535
MAX_LEASE_SECONDS = 3600
MAX_THREADS = 1024
_TABLE_NAMES = {"exports": "export", "limits": "limit", "referrals": "referral"}
# In both directions, with the medium buffers that go with it.
_BYTES_PER_LARGE_BUFFER = 3 << 20


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0))


class Threads(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The sizes of the native thread pools, and what follows from them."""

    protocol: int = msgspec.field(default_factory=lambda: max(min(4, usable_cores()), min(16, usable_cores() // 2)))
    data: int = msgspec.field(default_factory=lambda: max(4, min(64, 2 * usable_cores())))
    metadata: int = msgspec.field(default_factory=lambda: max(4, min(32, usable_cores())))

    def __post_init__(self) -> None:
        for pool in self.__struct_fields__:
            check_number(f"threads.{pool}", getattr(self, pool), 1, MAX_THREADS)

    @property
    def copiers(self) -> int:
        """For each protocol thread."""
        return max(2, min(16, usable_cores() // self.protocol))

    @property
    def large_buffers(self) -> int:
        """For each protocol thread and direction, in at most a 32nd of the host's memory.

        A connection may take half. That is more than can be stuck in one pool, so a volume that hangs leaves it some.
        """
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return max(32, min(2 * self.data + 24, memory // (32 * self.protocol * _BYTES_PER_LARGE_BUFFER)))


class Metrics(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where /metrics and /health are served. docs/monitoring.md describes each setting."""

    bind: tuple[str, ...] = ("127.0.0.1",)
    port: int = 20490

    def __post_init__(self) -> None:
        force_setattr(self, "bind", _normal_addresses("metrics.bind", self.bind))
        check_number("metrics.port", self.port, 0, MAX_PORT)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename=_TABLE_NAMES):
    """Everything that a server is told. docs/configuration.md describes each setting."""

    exports: tuple[Export, ...]
    bind: tuple[str, ...] = ("127.0.0.1",)
    allow: tuple[str, ...] | None = None
    port: int = NFS_PORT
    rdma_port: int = 20049
    require_rdma: bool = False
    soft_fabric_port: int | None = None
    state_dir: str = DEFAULT_STATE_DIR
    lease: Seconds = 90
    threads: Threads = msgspec.field(default_factory=Threads)
    kerberos: Kerberos | None = None
    identity: Identity = msgspec.field(default_factory=Identity)
    audit: Audit = msgspec.field(default_factory=Audit)
    limits: tuple[Limit, ...] = ()
    log: Log = msgspec.field(default_factory=Log)
    referrals: tuple[Referral, ...] = ()
    metrics: Metrics | None = None
    grace: Seconds | None = None
    hot_memory: int | str | None = None
    smb: Smb = msgspec.field(default_factory=Smb)
    tls: Tls | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "exports", items("export", self.exports, Export))
        places = pseudo_paths(self.exports).values()
        force_setattr(self, "bind", _normal_addresses("bind", self.bind))
        if self.allow is not None:
            force_setattr(self, "allow", normal_clients("allow", self.allow))
        check_number("port", self.port, 0, MAX_PORT)
        check_number("rdma_port", self.rdma_port, 0, MAX_PORT)
        check_flag("require_rdma", self.require_rdma)
        if self.soft_fabric_port is not None:
            check_number("soft_fabric_port", self.soft_fabric_port, 0, MAX_PORT)
            if self.soft_fabric_port == self.port != 0:
                raise refusal("soft_fabric_port", f"TCP already uses {self.port}; choose another port")
        force_setattr(self, "state_dir", normal_path("state_dir", self.state_dir))
        force_setattr(self, "lease", parse_seconds("lease", self.lease, 1, MAX_LEASE_SECONDS))
        if self.grace is not None:
            # An idle client may need a whole lease to notice a restart (RFC 8881 section 8.4.2.1).
            force_setattr(self, "grace", parse_seconds("grace", self.grace, self.lease, MAX_LEASE_SECONDS))
        if self.hot_memory is not None:
            force_setattr(self, "hot_memory", parse_space("hot_memory", self.hot_memory))
        check_table("threads", self.threads, Threads)
        if self.kerberos is not None:
            check_table("kerberos", self.kerberos, Kerberos)
        else:
            refuse_kerberos_flavors(self.exports)
        if self.tls is not None:
            check_table("tls", self.tls, Tls)
        refuse_unoffered_xprtsec(self.exports, self.tls)
        check_table("identity", self.identity, Identity)
        check_table("audit", self.audit, Audit)
        check_table("log", self.log, Log)
        check_table("smb", self.smb, Smb)
        refuse_equal_share_names(self.exports)
        if self.metrics is not None:
            check_table("metrics", self.metrics, Metrics)
        export_paths = [export.path for export in self.exports]
        force_setattr(self, "limits", distinct_limits(self.limits, export_paths))
        force_setattr(self, "referrals", foreign_referrals(self.referrals, set(map(str, places))))


def _normal_addresses(key: str, value: object) -> tuple[str, ...]:
    addresses = parse_entries(key, value, _parse_address)
    for wildcard in (address for address in addresses if address.is_unspecified):
        for other in addresses:
            if other != wildcard and other.version == wildcard.version:
                raise refusal(key, f"{wildcard} already covers {other}; keep one")
    return tuple(map(str, addresses))


def _parse_address(key: str, text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    bare = text.strip()
    if bare.startswith("[") and bare.endswith("]"):
        bare = bare[1:-1]
    try:
        address = ipaddress.ip_address(bare)
    except ValueError:
        raise refusal(
            key,
            f"'{text}' is not an IP address; give one of this host's, such as 192.0.2.1 or ::1,"
            " with no port or prefix (0.0.0.0 means every IPv4 address)",
        ) from None
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped:
            address = address.ipv4_mapped
        elif address.is_link_local and not address.scope_id:
            raise refusal(key, f"{address} is link-local; add its interface, as in {address}%eth0")
    if address.is_multicast:
        raise refusal(key, f"{address} is a multicast address; give one of this host's own")
    return address
