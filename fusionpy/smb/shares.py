"""Which shares the exports give, and to whom. One that would admit more than NFS does is refused. It blocks."""

import dataclasses
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from fusionpy.config import Config, Export
from fusionpy.config.smb import READ_ONLY_SUFFIX, share_name
from fusionpy.errors import Fault
from fusionpy.rpc.admission import Network
from fusionpy.smb.networks import divide, merged
from fusionpy.vfs.layout import Junction, ServedExport
from fusionpy.vfs.rules import ExportOptions, Rule, rules_of
from fusionpy.xdr.constants import Flavor

# Settings that are carried over, or that open nothing by being left out. Any other must have its default.
_KNOWN_SETTINGS = frozenset(
    {"path", "pseudo_path", "mount_point", "cache", "smb", "snapshots", "homes", "home_quota", "home_skeleton"}
    | {"clients", "inherit_rules", "read_only", "security", "privileged_port", "cross_mounts"}
    | {"root_squash", "all_squash", "anonymous_uid", "anonymous_gid", "audit"}
)
_KNOWN_OPTIONS = frozenset({"flavor", "read_only", "privileged_port", "squashing", "is_default", "cross_mounts"})
_PLAIN_EXPORT = Export("/")
_PLAIN_OPTIONS = rules_of(_PLAIN_EXPORT, has_kerberos=False)[0].options[0]
_KERBEROS = (Flavor.KRB5P, Flavor.KRB5I, Flavor.KRB5)
_OR_UNSHARE = "or remove smb from the export"


@dataclass(frozen=True)
class Share:
    name: str
    export: ServedExport
    read_only: bool
    networks: tuple[Network, ...]
    # The names of the nested exports and mounts that it must keep out of reach.
    hidden: tuple[str, ...]
    # Whether any rule of its clients squashes root.
    squashes_root: bool
    # Samba shows its list of shares to all who may connect, and NFS hides an export from those whom it shuts out.
    is_listed: bool


class Plan(NamedTuple):
    shares: list[Share]
    # By the export's path.
    refused: dict[str, Fault]


class _Refusal(Exception):
    """Its arguments are those of a Fault."""


def is_wanted(config: Config) -> bool:
    return any(export.smb for export in config.exports)


def plan_shares(config: Config, exports: Sequence[ServedExport], admitted: Sequence[Network | str]) -> Plan:
    plan = Plan([], {})
    by_pseudo = {export.pseudo: export for export in exports}
    for export in exports:
        if export.smb and export.origin == export.path:
            try:
                plan.shares.extend(_shares_of(export, by_pseudo, admitted, config.smb.domain is not None))
            except _Refusal as refusal:
                plan.refused[export.path] = Fault(*refusal.args)
    return plan


def _shares_of(
    export: ServedExport,
    by_pseudo: dict[PurePosixPath, ServedExport],
    admitted: Sequence[Network | str],
    is_in_domain: bool,
) -> list[Share]:
    _refuse_unknown(export, [each.name for each in msgspec.structs.fields(Export)], _KNOWN_SETTINGS, _PLAIN_EXPORT)
    if export.source.is_relative_to("/proc"):
        raise _Refusal("no path leads to its directory any more", "mount it or move it back, and reload")
    if by_name := next((rule.network for rule in export.rules if isinstance(rule.network, str)), None):
        raise _Refusal(f"Samba cannot apply the rule for {by_name}", f"name its clients by address, {_OR_UNSHARE}")
    networks = [each for each in admitted if not isinstance(each, str)]
    granted = [
        (_options_for_smb(rule, is_in_domain), held) for rule, held in divide(export.rules, networks) if rule.options
    ]
    if not granted:
        raise _Refusal("no rule admits a network that allow lists", "list the laptops there by address, not by name")
    everyone = merged(network for _, held in granted for network in held)
    writers = merged(network for options, held in granted if not options.read_only for network in held)
    hidden = tuple(sorted(set(_hidden_names(export, by_pseudo, is_written=bool(writers)))))
    squashes_root = any(options.squashing["root"] for options, _ in granted)
    name, is_listed = share_name(export.smb, export.path), everyone == merged(networks)
    share = Share(name, export, not writers, writers or everyone, hidden, squashes_root, is_listed)
    if share.networks == everyone:
        return [share]
    # In Samba a share is read-only to all of its networks or to none.
    return [share, dataclasses.replace(share, name=share.name + READ_ONLY_SUFFIX, read_only=True, networks=everyone)]


def _refuse_unknown(settings: object, names: Sequence[str], known: frozenset[str], plain: object) -> None:
    for name in names:
        if name not in known and getattr(settings, name) != getattr(plain, name):
            raise _Refusal(f"its setting {name} cannot be carried over to SMB", f"remove that, {_OR_UNSHARE}")


def _options_for_smb(rule: Rule, is_in_domain: bool) -> ExportOptions:
    """A domain vouches for its users as Kerberos does. A local password stands only for sys."""
    flavors = (*_KERBEROS, Flavor.SYS) if is_in_domain else (Flavor.SYS,)
    options = next((each for flavor in flavors for each in rule.options if each.flavor is flavor), None)
    if options is None and any(each.flavor in _KERBEROS for each in rule.options):
        raise _Refusal(
            f"{rule.network} needs Kerberos, which local SMB users do not have",
            "set smb.domain, or add sys to security",
        )
    if options is None or options.squashing["all"]:
        raise _Refusal(
            f"everyone from {rule.network} is anonymous, and SMB has no guests", f"change that, {_OR_UNSHARE}"
        )
    _refuse_unknown(options, [each.name for each in dataclasses.fields(options)], _KNOWN_OPTIONS, _PLAIN_OPTIONS)
    return options


def _hidden_names(
    export: ServedExport, by_pseudo: dict[PurePosixPath, ServedExport], is_written: bool
) -> Iterator[str]:
    for junction in export.junctions:
        inner = by_pseudo.get(junction.inner) if junction.inner else None
        if inner and inner.origin == export.origin and inner.rules == export.rules:
            yield from _hidden_names(inner, by_pseudo, is_written)
            continue
        if is_written and junction.inode in export.pinned:
            _check_fixed(export, junction)
        yield junction.path.name


def _check_fixed(export: ServedExport, junction: Junction) -> None:
    """Samba cannot pin a directory. Whoever renamed one above a nested export could free that from its rules."""
    for directory in junction.path.parents[:-1]:
        try:
            own, parent = (os.stat(export.source / each) for each in (directory, directory.parent))
        except OSError as error:
            raise _Refusal(f"cannot examine {error.filename}: {error.strerror}", "put that right and reload") from None
        # With an ACL, the group's bits are its mask.
        is_open = parent.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if parent.st_uid != 0 or (is_open and not (parent.st_mode & stat.S_ISVTX and own.st_uid == 0)):
            raise _Refusal(
                f"SMB users could rename {export.path / directory}, which leads to {export.path / junction.path}",
                f"let only root write to {export.path / directory.parent}, {_OR_UNSHARE}",
            )
