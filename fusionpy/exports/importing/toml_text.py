"""Writes imported exports as a configuration file that serves as it is, with no more keys than it needs."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Array, Trivia

from fusionpy.config import Export
from fusionpy.config.clients import EVERYONE, is_name
from fusionpy.config.exports import KERBEROS_FLAVORS, ClientRule
from fusionpy.config.tls import Tls

_LINE_LENGTH = 100


def configuration_text(exports: Sequence[Export], has_ipv6: bool, tls: Tls | None) -> str:
    rules = [rule for export in exports for rule in export.clients or () if not rule.deny]
    allow = _united(network for rule in rules for network in rule.networks)
    flavors = {flavor for rule in rules for flavor in rule.security or ()}
    parts = [tomlkit.dumps({"bind": ["0.0.0.0", "::"] if has_ipv6 else ["0.0.0.0"], "allow": _clients(allow)})]
    if flavors.intersection(KERBEROS_FLAVORS):
        parts.append(tomlkit.dumps({"kerberos": {}}))
    if tls:
        parts.append(tomlkit.dumps({"tls": {key: path for key, path in msgspec.structs.asdict(tls).items() if path}}))
    parts += (tomlkit.dumps({"export": [_export_table(export, flavors == {"sys"})]}) for export in exports)
    return "\n".join(parts)


def _united(clients: Iterable[str]) -> Sequence[str]:
    distinct = dict.fromkeys(clients)
    if distinct.keys() >= set(EVERYONE):
        return EVERYONE
    networks = [ipaddress.ip_network(each) for each in distinct if not is_name(each)]
    version_4 = ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv4Network))
    version_6 = ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv6Network))
    return [*map(str, version_4), *map(str, version_6), *filter(is_name, distinct)]


def _clients(clients: Sequence[str]) -> Array:
    if set(clients) >= set(EVERYONE):
        clients = [*(each for each in clients if each not in EVERYONE), "*"]
    # Made in one go, since tomlkit goes through the whole array at each append.
    if sum(len(each) + len('"", ') for each in clients) > _LINE_LENGTH:
        return Array([tomlkit.string(each) for each in clients], Trivia(), multiline=True)
    return tomlkit.item(list(clients))


def _export_table(export: Export, is_all_sys: bool) -> dict[str, Any]:
    table: dict[str, Any] = {"path": export.path}
    table |= {name: value for name in ("pseudo_path", "mount_point") if (value := getattr(export, name))}
    match export.clients:
        case [rule] if rule.networks == EVERYONE and not rule.deny:
            return table | _settings(export, rule, is_all_sys)
    if export.inherit_rules:
        table["inherit_rules"] = True
    rules = export.clients or ()
    return table | {"client": [{"networks": _clients(r.networks), **_settings(export, r, is_all_sys)} for r in rules]}


def _settings(export: Export, rule: ClientRule, is_all_sys: bool) -> dict[str, Any]:
    if rule.deny:
        return {"deny": True}
    defaults = {name: getattr(export, name) for name in rule.overrides()}
    # The two formats' defaults for read_only differ, so it is never left to be guessed.
    defaults |= {"read_only": None, "security": ("sys",) if is_all_sys else None}
    return {name: value for name, value in rule.overrides().items() if value != defaults[name]}
