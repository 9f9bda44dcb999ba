from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Protocol, TypeVar

from fusionpy._native.identity.answers import AnswerTable

MATCHES: AnswerTable

_ExportOptions = TypeVar("_ExportOptions", covariant=True)

class _Rule(Protocol[_ExportOptions]):
    @property
    def network(self) -> IPv4Network | IPv6Network | str: ...
    @property
    def options(self) -> Sequence[_ExportOptions]: ...

class Undecided(Exception): ...

def number_of(name: str) -> int: ...
def match_of(name: str, address: IPv4Address | IPv6Address) -> int: ...
def offer(
    rules: Sequence[_Rule[_ExportOptions]],
    address: IPv4Address | IPv6Address,
    has_privileged_port: bool,
    xprtsec: int = ...,
) -> tuple[_Rule[_ExportOptions] | None, list[_ExportOptions]]: ...
def widened(packed: bytes, prefix: bytes = ...) -> bytes: ...

class RuleSet:
    def __init__(self, rules: Sequence[object]) -> None: ...
    def offers_to(self, packed_address: bytes, xprtsec: int) -> bool: ...
