"""Who is admitted to an export, and on what options: for the start-up report and `status`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

from fusionpy.rpc.admission import Network, holds
from fusionpy.vfs.rules import ExportOptions, Rule
from fusionpy.xdr.constants import Flavor, Xprtsec


class Access(TypedDict):
    """With no flavour in `security`, the networks are shut out of a wider entry."""

    networks: list[str]
    security: list[str]
    read_only: bool
    root_squash: bool
    all_squash: bool
    privileged_port: bool
    xprtsec: str


class _Rights(NamedTuple):
    read_only: bool = True
    root_squash: bool = True
    all_squash: bool = False
    xprtsec: Xprtsec = Xprtsec.NONE


def access_to(rules: Sequence[Rule], admitted: Sequence[Network | str]) -> list[Access]:
    """An export's rules, cut down to those who may connect."""
    networks_by_options: defaultdict[tuple[_Rights, tuple[Flavor, ...], bool], list[str]] = defaultdict(list)
    for network, rule in _rules_in_force(rules, admitted).items():
        for rights, alike in _by_rights(rule.options):
            flavors, needs_port = tuple(each.flavor for each in alike), any(each.privileged_port for each in alike)
            networks_by_options[rights, flavors, needs_port].append(str(network))
    return [
        Access(
            networks=networks,
            security=[flavor.name.lower() for flavor in flavors],
            read_only=rights.read_only,
            root_squash=rights.root_squash,
            all_squash=rights.all_squash,
            privileged_port=needs_port,
            xprtsec=rights.xprtsec.name.lower(),
        )
        for (rights, flavors, needs_port), networks in networks_by_options.items()
    ]


def access_lines(entries: Sequence[Access]) -> list[str]:
    if not is_open_to_any(entries):
        return ["nobody: no rule admits a network that may connect"]
    return [f"{', '.join(entry['networks'])}: {_options_text(entry)}" for entry in entries]


def is_open_to_any(entries: Sequence[Access]) -> bool:
    return any(entry["security"] for entry in entries)


def weakest_xprtsec(entries: Sequence[Access]) -> Xprtsec:
    """Of an export that is open to any."""
    return min(Xprtsec[entry["xprtsec"].upper()] for entry in entries if entry["security"])


def _rules_in_force(rules: Sequence[Rule], admitted: Sequence[Network | str]) -> dict[Network | str, Rule]:
    networks = [each for each in admitted if not isinstance(each, str)]
    names = [each for each in admitted if isinstance(each, str)]
    in_force: dict[Network | str, Rule] = {}
    for rule in rules:
        held: Sequence[Network | str] = [rule.network]
        if not isinstance(own := rule.network, str):
            # The first rule that holds an admitted network is the one that applies to it.
            held = [each if holds(own, each) else own for each in networks if holds(own, each) or holds(each, own)]
            # A name may stand for any address.
            held = [*held, *(names if own.prefixlen == 0 else [own] * bool(names))]
        for each in held:
            in_force.setdefault(each, rule)
    return in_force


def _by_rights(offered: Sequence[ExportOptions]) -> Iterator[tuple[_Rights, list[ExportOptions]]]:
    groups: defaultdict[_Rights, list[ExportOptions]] = defaultdict(list)
    for options in offered:
        rights = _Rights(options.read_only, options.squashing["root"], options.squashing["all"], options.xprtsec)
        groups[rights].append(options)
    yield from groups.items() or [(_Rights(), [])]


def _options_text(entry: Access) -> str:
    if not entry["security"]:
        return "denied"
    parts = ["read-only" if entry["read_only"] else "read-write", f"sec={':'.join(entry['security'])}"]
    # A server that has not been restarted since an upgrade does not say.
    if entry.get("xprtsec", "none") != "none":
        parts.append(f"xprtsec={entry['xprtsec']}")
    if entry["all_squash"]:
        parts.append("everyone anonymous")
    elif not entry["root_squash"]:
        parts.append("root not squashed")
    if not {"sys", "none"}.isdisjoint(entry["security"]):
        parts.append("privileged TCP ports" if entry["privileged_port"] else "any port")
    return ", ".join(parts)
