"""Turns the entries of one path into rules, under which each host gets what its winning entry gave it."""

import ipaddress
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fusionpy.config.clients import ClientKind, is_name, kind_of
from fusionpy.config.exports import KERBEROS_FLAVORS, ClientRule
from fusionpy.exports.importing.clients import Client, ClientError, parse_client
from fusionpy.exports.importing.entries import Entry
from fusionpy.exports.importing.host import Host
from fusionpy.exports.importing.notes import Notes


class Terms(NamedTuple):
    """Named as in a rule."""

    read_only: bool
    root_squash: bool
    all_squash: bool
    privileged_port: bool
    anonymous_uid: int
    anonymous_gid: int
    cross_mounts: bool
    xprtsec: str


# By flavour, in the order of preference. With none the client is shut out.
Offer = tuple[tuple[str, Terms], ...]


def offers_of(entries: Iterable[Entry], host: Host, notes: Notes) -> dict[str, Offer]:
    """By network or name, in the order of precedence."""
    winners: dict[str, tuple[Entry, Offer]] = {}
    prefixes: set[int] = set()
    for client, entry in sorted(_with_clients(entries, notes), key=lambda pair: pair[0].kind):
        offer = _offer_of(client, entry, host, notes)
        for network in client.networks:
            rivals = [network]
            if client.kind is ClientKind.NETWORK:
                # Among networks the first wins, however wide, and among rules the narrowest.
                parsed = ipaddress.ip_network(network)
                rivals += [
                    str(parsed.supernet(new_prefix=each)) for each in sorted(prefixes) if each < parsed.prefixlen
                ]
                prefixes.add(parsed.prefixlen)
            winner, its_offer = next((winners[rival] for rival in rivals if rival in winners), (None, None))
            if winner is None:
                winners[network] = entry, offer
            elif its_offer != offer:
                text = f"has no effect, as under knfsd: the entry for {winner.client} at {winner.place} comes first"
                notes.remark(entry.place, f"{entry.client} {text}")
    return {network: offer for network, (_, offer) in winners.items()}


def _with_clients(entries: Iterable[Entry], notes: Notes) -> Iterator[tuple[Client, Entry]]:
    for entry in entries:
        try:
            client = parse_client(entry.client)
        except ClientError as error:
            notes.loss(entry.place, f"{entry.client} is left out: {error}")
            continue
        if client.surprise:
            notes.remark(entry.place, f"{entry.client} {client.surprise}, as under knfsd")
        yield client, entry


def _offer_of(client: Client, entry: Entry, host: Host, notes: Notes) -> Offer:
    options = entry.options
    if not client.is_exact:
        notes.loss(entry.place, f"{' and '.join(client.networks)} shut out: the netmask of {entry.client} has gaps")
        return ()
    for name, reason in options.obstacles.items():
        notes.loss(entry.place, f"{entry.client} is shut out, because of {name}: {reason}")
        return ()
    for name, reason in options.omissions.items():
        notes.loss(entry.place, f"{name} is left out: {reason}")
    offer = []
    for flavor, switches in options.flavors.items():
        if flavor in KERBEROS_FLAVORS and host.kerberos_fault:
            notes.loss(entry.place, f"Kerberos is left out: {host.kerberos_fault}")
            continue
        terms = Terms(
            *(switches.read_only, switches.root_squash, switches.all_squash, switches.privileged_port),
            *(options.anonymous_uid, options.anonymous_gid, options.cross_mounts, options.xprtsec),
        )
        offer.append((flavor, terms))
        if terms.xprtsec == "mtls" and terms.privileged_port and flavor not in KERBEROS_FLAVORS:
            notes.remark(entry.place, "under xprtsec=mtls a client's certificate takes the place of a port below 1024")
    return tuple(offer)


def as_rules(offers: Mapping[str, Offer]) -> Iterator[ClientRule]:
    """Clients with equal offers share their rules, of which there is one for each run of flavours with equal terms."""
    # Names of one kind may hold the same host, so those must keep their order.
    floors = {kind_of(network): 0 for network in offers if is_name(network)}
    groups: list[tuple[Offer, list[str]]] = []
    latest: dict[Offer, int] = {}
    for network, offer in offers.items():
        kind = kind_of(network)
        if latest.get(offer, -1) < floors.get(kind, 0):
            latest[offer] = len(groups)
            groups.append((offer, []))
        groups[latest[offer]][1].append(network)
        if kind in floors:
            floors[kind] = latest[offer]
    for offer, networks in groups:
        if not offer:
            yield ClientRule(tuple(networks), deny=True)
        for terms, run in itertools.groupby(offer, key=lambda pair: pair[1]):
            yield ClientRule(tuple(networks), security=tuple(flavor for flavor, _ in run), **terms._asdict())
