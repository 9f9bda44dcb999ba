"""Turns ordered rules into plain sets of addresses, since Samba's lists have no order."""

import bisect
import ipaddress
from collections.abc import Iterable, Iterator, Sequence

from fusionpy.rpc.admission import Network
from fusionpy.vfs.rules import Rule

# IPv6 addresses are numbered after those of IPv4.
_FIRST_IPV6 = 1 << 33


def divide(rules: Sequence[Rule], admitted: Iterable[Network]) -> Iterator[tuple[Rule, list[Network]]]:
    """The rules that go by address, each with the admitted addresses that it decides, if there are any."""
    undecided = sorted(edge for network in merged(admitted) for edge in _edges(network))
    for rule in rules:
        if isinstance(rule.network, str):
            continue
        start, end = _edges(rule.network)
        # An odd place lies inside a range.
        first, last = bisect.bisect_right(undecided, start), bisect.bisect_left(undecided, end)
        starts_inside, ends_inside = [start] * (first % 2), [end] * (last % 2)
        taken = [*starts_inside, *undecided[first:last], *ends_inside]
        undecided[first:last] = [*starts_inside, *ends_inside]
        ranges = zip(taken[::2], taken[1::2], strict=True)
        if networks := [network for low, high in ranges if low < high for network in _networks(low, high)]:
            yield rule, networks


def merged(networks: Iterable[Network]) -> tuple[Network, ...]:
    networks = list(networks)
    return (
        *ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv4Network)),
        *ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv6Network)),
    )


def _edges(network: Network) -> tuple[int, int]:
    start = int(network.network_address) + (_FIRST_IPV6 if network.version == 6 else 0)
    return start, start + network.num_addresses


def _networks(start: int, end: int) -> Iterator[Network]:
    if start < _FIRST_IPV6:
        return ipaddress.summarize_address_range(ipaddress.IPv4Address(start), ipaddress.IPv4Address(end - 1))
    return ipaddress.summarize_address_range(
        ipaddress.IPv6Address(start - _FIRST_IPV6), ipaddress.IPv6Address(end - 1 - _FIRST_IPV6)
    )
