"""Turns an export's settings into the rules that the native threads search."""

import ipaddress
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from fusionpy.config.clients import EVERYONE, ClientKind, is_name, kind_of
from fusionpy.config.exports import KERBEROS_FLAVORS, ClientRule, Export
from fusionpy.xdr.constants import Flavor, Xprtsec

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_EVERYONE = ClientRule(EVERYONE)


class Squashing(TypedDict):
    root: bool
    all: bool
    uid: int
    gid: int


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """What a network's clients get under one flavour."""

    flavor: Flavor
    read_only: bool
    privileged_port: bool
    squashing: Squashing
    # No `security` names the flavour.
    is_default: bool
    cross_mounts: bool
    # The weakest that will do.
    xprtsec: Xprtsec


@dataclass(frozen=True, slots=True)
class Rule:
    # Or a host name, a wildcard or a netgroup.
    network: Network | str
    # In the order of preference. None at all shut the network out.
    options: list[ExportOptions]


class NetworkRules:
    """Those that go by address. It searches by prefix length, since there may be one for each client."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._places = {rule.network: place for place, rule in reversed(list(enumerate(rules)))}
        self.networks = [network for network in self._places if not isinstance(network, str)]
        self._lengths = {network.prefixlen for network in self.networks}

    def holding(self, network: Network) -> Rule | None:
        """The first that holds all of it."""
        wider = (network.supernet(new_prefix=length) for length in self._lengths if length <= network.prefixlen)
        place = min((self._places[each] for each in wider if each in self._places), default=None)
        return None if place is None else self._rules[place]


def rules_of(export: Export, has_kerberos: bool) -> list[Rule]:
    """Its own, in the order of precedence."""
    by_entry: defaultdict[str, list[ExportOptions]] = defaultdict(list)
    for table in export.clients or (_EVERYONE,):
        options = [] if table.deny else _options_of(export.under(table), has_kerberos)
        for entry in table.networks:
            by_entry[entry] += options
    return [
        Rule(entry if is_name(entry) else ipaddress.ip_network(entry), by_entry[entry])
        for entry in sorted(by_entry, key=_precedence)
    ]


def with_fallback(own: Sequence[Rule], inherited: Sequence[Rule]) -> list[Rule]:
    """Without those that no client could reach."""
    held, entries = NetworkRules(own), {str(rule.network) for rule in own}
    if entries.issuperset(EVERYONE):
        return list(own)

    def is_reachable(rule: Rule) -> bool:
        return rule.network not in entries if isinstance(rule.network, str) else not held.holding(rule.network)

    return [*own, *filter(is_reachable, inherited)]


def across_mount(rules: Sequence[Rule]) -> list[Rule]:
    return [Rule(rule.network, [each for each in rule.options if each.cross_mounts]) for rule in rules]


def read_only(rules: Sequence[Rule]) -> list[Rule]:
    return [Rule(rule.network, [replace(each, read_only=True) for each in rule.options]) for rule in rules]


def requiring(xprtsec: str, rules: Sequence[Rule]) -> list[Rule]:
    """At least this."""
    least = Xprtsec[xprtsec.upper()]

    def raised(options: ExportOptions) -> ExportOptions:
        needs_port = options.privileged_port and least is not Xprtsec.MTLS
        return replace(options, xprtsec=max(options.xprtsec, least), privileged_port=needs_port)

    return [Rule(rule.network, list(map(raised, rule.options))) for rule in rules]


def is_open(rules: Sequence[Rule]) -> bool:
    """To any client."""
    return any(rule.options for rule in rules)


def is_writable(rules: Sequence[Rule]) -> bool:
    """For any client, under any flavour."""
    return any(not options.read_only for rule in rules for options in rule.options)


def _precedence(entry: str) -> tuple[ClientKind, int]:
    """Entries of one kind stay in the order of the file, but for networks: of those the narrowest comes first."""
    kind = kind_of(entry)
    return kind, -int(entry.rpartition("/")[2]) if kind is ClientKind.NETWORK else 0


def _options_of(settings: Export, has_kerberos: bool) -> list[ExportOptions]:
    names = settings.security or (KERBEROS_FLAVORS if has_kerberos else ("sys",))
    return [
        ExportOptions(
            Flavor[name.upper()],
            settings.read_only,
            # From any port, a ticket proves who the caller is, and a certificate that it is a trusted machine.
            settings.privileged_port and name not in KERBEROS_FLAVORS and settings.xprtsec != "mtls",
            Squashing(
                root=settings.root_squash,
                all=settings.all_squash or name == "none",
                uid=settings.anonymous_uid,
                gid=settings.anonymous_gid,
            ),
            is_default=settings.security is None,
            cross_mounts=settings.cross_mounts,
            xprtsec=Xprtsec[settings.xprtsec.upper()],
        )
        for name in names
    ]
