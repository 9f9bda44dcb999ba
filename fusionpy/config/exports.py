"""The [[export]] tables, and their [[export.client]] rules."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import (
    SettingError,
    check_choice,
    check_flag,
    check_number,
    check_table,
    items,
    normal_path,
    parse_entries,
    refusal,
)
from fusionpy.config.clients import normal_clients
from fusionpy.config.smb import READ_ONLY_SUFFIX, check_share_name, share_name
from fusionpy.config.snapshots import Schedule
from fusionpy.config.tls import Tls
from fusionpy.config.units import parse_space
from fusionpy.errors import Setting

# The strongest first.
KERBEROS_FLAVORS = ("krb5p", "krb5i", "krb5")
FLAVORS = (*KERBEROS_FLAVORS, "sys", "none")
# The weakest first.
XPRTSEC_MODES = ("none", "tls", "mtls")
NOBODY = 65534
# The next means "no id" to the kernel.
LARGEST_ID = 2**32 - 2


class ClientRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What some clients may do with an export. A setting that is None stays as the export has it."""

    networks: tuple[str, ...]
    deny: bool = False
    read_only: bool | None = None
    root_squash: bool | None = None
    all_squash: bool | None = None
    anonymous_uid: int | None = None
    anonymous_gid: int | None = None
    security: tuple[str, ...] | None = None
    privileged_port: bool | None = None
    cross_mounts: bool | None = None
    xprtsec: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "networks", normal_clients("export.client.networks", self.networks))
        check_flag("export.client.deny", self.deny)
        settings = self.overrides()
        if self.deny and settings:
            raise refusal(f"export.client.{next(iter(settings))}", "means nothing with deny = true; keep one")
        for name, value in settings.items():
            force_setattr(self, name, _checked_setting("export.client", name, value))

    def overrides(self) -> dict[str, Any]:
        return {name: value for name in _RULE_SETTINGS if (value := getattr(self, name)) is not None}


_RULE_SETTINGS = tuple(name for name in ClientRule.__struct_fields__ if name not in ("networks", "deny"))


class Export(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"clients": "client"}):
    """A directory that is served. docs/exports.md describes each setting."""

    path: str
    read_only: bool = False
    root_squash: bool = True
    cache: bool = True
    audit: str = "off"
    homes: bool = False
    home_quota: int | str | None = None
    all_squash: bool = False
    anonymous_uid: int = NOBODY
    anonymous_gid: int = NOBODY
    security: tuple[str, ...] | None = None
    privileged_port: bool = True
    clients: tuple[ClientRule, ...] | None = None
    pseudo_path: str | None = None
    cross_mounts: bool = False
    mount_point: bool | str = False
    inherit_rules: bool = False
    snapshots: Schedule | None = None
    home_skeleton: bool | str = True
    smb: bool | str = False
    xprtsec: str = "none"

    def __post_init__(self) -> None:
        force_setattr(self, "path", normal_path("export.path", self.path))
        for name in _RULE_SETTINGS:
            force_setattr(self, name, _checked_setting("export", name, getattr(self, name)))
        if self.clients is not None:
            force_setattr(self, "clients", items("export.client", self.clients, ClientRule))
            _check_for_ties(self)
            if _only_denies(self) and not self.inherit_rules:
                raise _closed_to_all(self, ("export", "client"))
        if self.pseudo_path is not None:
            force_setattr(self, "pseudo_path", normal_path("export.pseudo_path", self.pseudo_path))
        if isinstance(self.mount_point, str) and "/" not in self.mount_point:
            raise refusal("export.mount_point", f"expected true, without quotes, or a path, not {self.mount_point!r}")
        if not isinstance(self.mount_point, bool):
            force_setattr(self, "mount_point", normal_path("export.mount_point", self.mount_point))
        check_flag("export.inherit_rules", self.inherit_rules)
        check_flag("export.cache", self.cache)
        check_choice("export.audit", self.audit, ("off", "changes", "all"))
        if self.snapshots is not None:
            check_table("export.snapshots", self.snapshots, Schedule)
        check_share_name(self.smb)
        check_flag("export.homes", self.homes)
        if self.home_quota is not None:
            force_setattr(self, "home_quota", parse_space("export.home_quota", self.home_quota))
            if not self.homes:
                raise refusal("export.home_quota", "applies only to home directories; add homes = true")
        if not isinstance(self.home_skeleton, bool):
            force_setattr(self, "home_skeleton", normal_path("export.home_skeleton", self.home_skeleton))
            if not self.homes:
                raise refusal("export.home_skeleton", "applies only to home directories; add homes = true")

    def under(self, rule: ClientRule) -> "Export":
        """The export as the rule's clients have it."""
        return msgspec.structs.replace(self, clients=None, **rule.overrides())


def _checked_setting(table: str, name: str, value: object) -> object:
    key = f"{table}.{name}"
    if name.startswith("anonymous_"):
        check_number(key, value, 0, LARGEST_ID)
    elif name == "xprtsec":
        check_choice(key, value, XPRTSEC_MODES)
    elif name != "security":
        check_flag(key, value)
    elif value is not None:
        value = parse_entries(key, value, _checked_flavor)
    return value


def _checked_flavor(key: str, flavor: str) -> str:
    check_choice(key, flavor, FLAVORS)
    return flavor


def _check_for_ties(export: Export) -> None:
    """Rules may share a network only to give different flavours different terms."""
    taken: set[tuple[str, str]] = set()
    for index, rule in enumerate(export.clients or ()):
        flavors = FLAVORS if rule.deny else rule.security or export.security or FLAVORS
        for network, flavor in itertools.product(rule.networks, flavors):
            if (network, flavor) in taken:
                raise refusal(
                    "export.client",
                    f"{export.path} has two rules for {network}; keep one, or give them"
                    " security lists with no flavour in common",
                    ("export", "client", index),
                )
            taken.add((network, flavor))


def _only_denies(export: Export) -> bool:
    return export.clients is not None and all(rule.deny for rule in export.clients)


def _closed_to_all(export: Export, setting: Setting) -> SettingError:
    return refusal(
        "export.client",
        f"every rule of {export.path} is a deny, and a client that no rule names is shut out too, so nobody could"
        ' mount it; to admit the others add a rule with networks = ["*"]',
        setting,
    )


def refuse_nothing_to_inherit(exports: Sequence[Export]) -> None:
    """For a whole file's exports: `inherit_rules` opens one that only denies if another export encloses it."""
    paths = {export.path for export in exports}
    for index, export in enumerate(exports):
        if _only_denies(export) and paths.isdisjoint(map(str, PurePosixPath(export.path).parents)):
            raise _closed_to_all(export, ("export", index, "client"))


def refuse_equal_share_names(exports: Sequence[Export]) -> None:
    owners: dict[str, str] = {}
    for index, export in enumerate(exports):
        for suffix in ("", READ_ONLY_SUFFIX) if export.smb else ():
            name = share_name(export.smb, export.path) + suffix
            if (rival := owners.setdefault(name.upper().casefold(), export.path)) != export.path:
                raise refusal(
                    "export.smb",
                    f'both {rival} and {export.path} need the share name {name}; give one smb = "another-name"',
                    ("export", index, "smb"),
                )


def _uses_of(name: str, exports: Sequence[Export]) -> Iterator[tuple[str, Any, str, Setting]]:
    """A setting in each export and rule: the export's path, the value, its key and its place."""
    for index, export in enumerate(exports):
        yield export.path, getattr(export, name), f"export.{name}", ("export", index, name)
        for number, rule in enumerate(export.clients or ()):
            yield export.path, getattr(rule, name), f"export.client.{name}", ("export", index, "client", number, name)


def refuse_kerberos_flavors(exports: Sequence[Export]) -> None:
    """For a server that has no [kerberos] table."""
    for path, security, key, setting in _uses_of("security", exports):
        if named := [flavor for flavor in security or () if flavor in KERBEROS_FLAVORS]:
            raise refusal(key, f"{path} names {named[0]}; add a [kerberos] table", setting)


def refuse_unoffered_xprtsec(exports: Sequence[Export], tls: Tls | None) -> None:
    for path, mode, key, setting in _uses_of("xprtsec", exports):
        if mode in ("tls", "mtls") and tls is None:
            raise refusal(key, f"{path} requires {mode}; add a [tls] table", setting)
        if mode == "mtls" and tls and tls.authority is None:
            raise refusal(key, f"{path} requires mtls; add authority to the [tls] table", setting)
