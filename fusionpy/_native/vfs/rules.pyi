from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Protocol, TypeVar

_Terms = TypeVar("_Terms", covariant=True)

class _Rule(Protocol[_Terms]):
    @property
    def network(self) -> IPv4Network | IPv6Network: ...
    @property
    def terms(self) -> Sequence[_Terms]: ...

def offer(
    rules: Sequence[_Rule[_Terms]], address: IPv4Address | IPv6Address, has_privileged_port: bool
) -> tuple[_Rule[_Terms] | None, list[_Terms]]: ...
def widened(packed: bytes, prefix: bytes = ...) -> bytes: ...
