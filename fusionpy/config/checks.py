"""Checks of single values. Each raises a StartupError that names the key."""

import ipaddress
import os
import re
from collections.abc import Collection
from decimal import Decimal
from typing import TypeVar

from fusionpy.errors import StartupError

_Item = TypeVar("_Item")

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgtp])(i?b?)|b?)", re.IGNORECASE | re.ASCII)
_LARGEST_SIZE = (1 << 63) - 1


def check_number(key: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise StartupError(f"{key}: expected a whole number from {lowest} to {highest}, not {value!r}")


def check_flag(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise StartupError(f"{key}: expected true or false, not {value!r}")


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise StartupError(f"{key}: expected one of {', '.join(choices)}, not {value!r}")


def check_table(key: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise StartupError(f"{key}: expected {kind.__name__}, not {value!r}")


def parse_size(key: str, value: object) -> int:
    """Bytes, from a number or a text. As with dd, 1M and 1MiB are 1,048,576 and 1MB is 1,000,000."""
    size = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        number, prefix, suffix = match.groups("")
        # Networks are sold in Gb, which is not GB.
        if suffix == "b" and prefix.isupper():
            raise StartupError(f"{key}: {value!r} could mean bits; give bytes, as in {number}{prefix}B")
        power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
        size = int(Decimal(number) * (1000 if suffix.lower() == "b" else 1024) ** power)
    if isinstance(size, bool) or not isinstance(size, int) or not 0 <= size <= _LARGEST_SIZE:
        raise StartupError(f"{key}: expected a size such as 4096, 512MiB or 1.5TB, not {value!r}")
    return size


def items(key: str, value: object, kind: type[_Item]) -> tuple[_Item, ...]:
    if not isinstance(value, tuple | list) or not all(isinstance(item, kind) for item in value):
        raise StartupError(f"{key}: expected a list of {kind.__name__}, not {value!r}")
    if not value:
        raise StartupError(f"{key}: the list is empty; give at least one entry")
    return tuple(value)


def normal_path(key: str, value: object) -> str:
    """Normalise without following symbolic links: clients mount the path that the user wrote."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str):
        raise StartupError(f"{key}: expected a path, not {value!r}")
    if not path.startswith("/"):
        raise StartupError(f"{key}: '{path}' is not absolute; give the whole path, starting with /")
    if "\0" in path:
        raise StartupError(f"{key}: '{path}' holds a NUL character; remove it")
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise StartupError(f"{key}: '{path}' cannot be a file name here; use a UTF-8 locale") from None
    # normpath alone would keep two leading slashes, as POSIX allows.
    return os.path.normpath("/" + path.lstrip("/"))


def normal_network(key: str, text: str) -> str:
    try:
        interface = ipaddress.ip_interface(text.strip())
    except ValueError:
        raise StartupError(
            f"{key}: '{text}' is not a network; write it as 192.0.2.0/24, 2001:db8::/64 or one address"
        ) from None
    address, network = interface.ip, interface.network
    # Guessing here could admit a whole network where one host was meant.
    if int(address) != int(network.network_address):
        raise StartupError(
            f"{key}: '{text}' has host bits set; write {network} for the network or {address} for the host"
        )
    if "%" in text:
        raise StartupError(f"{key}: '{text}' names an interface; leave that out, and limit it with bind")
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return f"{address.ipv4_mapped}/{network.prefixlen - 96}"
    return str(network)
