"""The server's settings, their checks and the TOML file that holds them.

Each struct checks and normalises itself when it is made, so the command line, the file and an
embedding program all meet the same rules. A broken rule is a StartupError that names the key.
"""

import codecs
import difflib
import ipaddress
import itertools
import os
import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec
from msgspec.structs import force_setattr

from fusionpy.errors import StartupError

MAX_PORT = 65535
MAX_LEASE_SECONDS = 3600
MAX_THREADS = 1024
MAX_FILE_BYTES = 1 << 20

_Item = TypeVar("_Item")


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0))


class Threads(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The sizes of the three native thread pools."""

    protocol: int = msgspec.field(default_factory=lambda: max(min(4, usable_cores()), min(16, usable_cores() // 2)))
    data: int = msgspec.field(default_factory=lambda: max(4, min(64, 2 * usable_cores())))
    metadata: int = msgspec.field(default_factory=lambda: max(4, min(32, usable_cores())))

    def __post_init__(self) -> None:
        for pool in self.__struct_fields__:
            _check_number(f"threads.{pool}", getattr(self, pool), 1, MAX_THREADS)


class Export(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A folder, served at its own absolute path."""

    path: str
    read_only: bool = False
    root_squash: bool = True
    cache: bool = True

    def __post_init__(self) -> None:
        force_setattr(self, "path", _normal_path("export.path", self.path))
        _check_flag("export.read_only", self.read_only)
        _check_flag("export.root_squash", self.root_squash)
        _check_flag("export.cache", self.cache)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"exports": "export"}):
    """Everything that a server is told. docs/configuration.md describes each setting."""

    exports: tuple[Export, ...]
    bind: tuple[str, ...] = ("127.0.0.1",)
    allow: tuple[str, ...] | None = None
    port: int = 2049
    rdma_port: int = 20049
    require_rdma: bool = False
    soft_fabric_port: int | None = None
    state_dir: str = "/var/lib/fusionpy"
    lease: int = 90
    threads: Threads = msgspec.field(default_factory=Threads)

    def __post_init__(self) -> None:
        force_setattr(self, "exports", _separate_exports(self.exports))
        force_setattr(self, "bind", _normal_addresses(self.bind))
        if self.allow is not None:
            force_setattr(self, "allow", tuple(map(_normal_network, _items("allow", self.allow, str))))
        _check_number("port", self.port, 0, MAX_PORT)
        _check_number("rdma_port", self.rdma_port, 0, MAX_PORT)
        _check_flag("require_rdma", self.require_rdma)
        if self.soft_fabric_port is not None:
            _check_number("soft_fabric_port", self.soft_fabric_port, 0, MAX_PORT)
            if self.soft_fabric_port == self.port != 0:
                raise StartupError(f"soft_fabric_port: TCP already uses {self.port}; choose another port")
        force_setattr(self, "state_dir", _normal_path("state_dir", self.state_dir))
        _check_number("lease", self.lease, 1, MAX_LEASE_SECONDS)
        if not isinstance(self.threads, Threads):
            raise StartupError(f"threads: expected Threads, not {self.threads!r}")


def load_config(path: Path) -> Config:
    """Read a TOML file. Any fault is a StartupError that names the file, and the key or the line."""
    try:
        return msgspec.convert(_read_toml(path), Config)
    except msgspec.ValidationError as error:
        raise StartupError(f"{path}: {_explain(error)}") from None
    except StartupError as error:
        raise StartupError(f"{path}: {error}") from None


def _check_number(key: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
        raise StartupError(f"{key}: expected a whole number from {lowest} to {highest}, not {value!r}")


def _check_flag(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise StartupError(f"{key}: expected true or false, not {value!r}")


def _items(key: str, value: object, kind: type[_Item]) -> tuple[_Item, ...]:
    if not isinstance(value, tuple | list) or not all(isinstance(item, kind) for item in value):
        raise StartupError(f"{key}: expected a list of {kind.__name__}, not {value!r}")
    if not value:
        raise StartupError(f"{key}: the list is empty; give at least one entry")
    return tuple(value)


def _normal_path(key: str, value: object) -> str:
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


def _separate_exports(value: object) -> tuple[Export, ...]:
    exports = _items("export", value, Export)
    # Sorted by component, a folder comes straight before the first path inside it.
    for outer, inner in itertools.pairwise(sorted(PurePosixPath(export.path) for export in exports)):
        if inner == outer:
            raise StartupError(f"export.path: {inner} is exported twice; keep one")
        if inner.is_relative_to(outer):
            raise StartupError(f"export.path: {inner} is inside {outer}, and exports may not nest; keep one")
    return exports


def _normal_addresses(value: object) -> tuple[str, ...]:
    addresses = dict.fromkeys(map(_parse_address, _items("bind", value, str)))
    for wildcard, other in itertools.permutations(addresses, 2):
        if wildcard.is_unspecified and wildcard.version == other.version:
            raise StartupError(f"bind: {wildcard} already covers {other}; keep one")
    return tuple(map(str, addresses))


def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    bare = text.strip()
    if bare.startswith("[") and bare.endswith("]"):
        bare = bare[1:-1]
    try:
        address = ipaddress.ip_address(bare)
    except ValueError:
        raise StartupError(
            f"bind: '{text}' is not an IP address; give one of this host's, such as 192.0.2.1 or ::1,"
            " with no port or prefix (0.0.0.0 means every IPv4 address)"
        ) from None
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped:
            address = address.ipv4_mapped
        elif address.is_link_local and not address.scope_id:
            raise StartupError(f"bind: {address} is link-local; add its interface, as in {address}%eth0")
    if address.is_multicast:
        raise StartupError(f"bind: {address} is a multicast address; give one of this host's own")
    return address


def _normal_network(text: str) -> str:
    try:
        interface = ipaddress.ip_interface(text.strip())
    except ValueError:
        raise StartupError(
            f"allow: '{text}' is not a network; write it as 192.0.2.0/24, 2001:db8::/64 or one address"
        ) from None
    address, network = interface.ip, interface.network
    # Guessing here could admit a whole network where one host was meant.
    if int(address) != int(network.network_address):
        raise StartupError(
            f"allow: '{text}' has host bits set; write {network} for the network or {address} for the host"
        )
    if "%" in text:
        raise StartupError(f"allow: '{text}' names an interface; leave that out, and limit it with bind")
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return f"{address.ipv4_mapped}/{network.prefixlen - 96}"
    return str(network)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StartupError(f"cannot read the configuration file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise StartupError("larger than 1 MiB, so not a configuration file; check the path")
    text = _decode(content)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise StartupError(f"not valid TOML: {error}{_quote_line(text, str(error))}") from None


def _decode(content: bytes) -> str:
    # Windows editors and PowerShell write byte-order marks, and the latter UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StartupError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def _quote_line(text: str, message: str) -> str:
    """The line that tomllib complained of, with any look-alike quotes and spaces made visible."""
    place = re.search(r"at line (\d+)", message)
    if place is None:
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip(" \t\r")
    return f": {line[:80]!a}"


_TABLES: dict[str, type[msgspec.Struct]] = {"": Config, "threads": Threads, "export": Export}
_TYPE_WORDS = {
    "array": "a list in [brackets]",
    "bool": "true or false",
    "float": "a decimal number",
    "int": "a whole number",
    "object": "a table",
    "str": "text in quotes",
}


def _explain(error: msgspec.ValidationError) -> str:
    """Put msgspec's complaint in the words of the TOML file."""
    problem, _, location = str(error).partition(" - at `$.")
    # People count [[export]] tables from 1.
    place = re.sub(r"\[(\d+)\]", lambda index: f"[{int(index[1]) + 1}]", location.rstrip("`"))
    prefix = f"{place}." if place else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"{prefix}{unknown[1]}: unknown key; {_suggest_key(unknown[1], place.partition('[')[0])}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f'{prefix}{missing[1]}: missing; each folder needs an [[export]] table with path = "/folder"'
    if wrong := re.fullmatch(r"Expected `(\w+).*`, got `(\w+)`", problem):
        if place.startswith("export") and "." not in place:
            return f'{place}: write [[export]], in double brackets, above each path = "/folder"'
        expected, found = (_TYPE_WORDS.get(name, f"a {name}") for name in wrong.groups())
        return f"{place}: expected {expected}, not {found}"
    return str(error)


def _suggest_key(key: str, table: str) -> str:
    keys = {name: struct.__struct_encode_fields__ for name, struct in _TABLES.items()}
    # In TOML a key belongs to the last table header above it, which often surprises.
    if key in keys[""]:
        return "move it to the top of the file, above the first table"
    if home := next((name for name in keys if key in keys[name]), None):
        return f"move it into the {home} table"
    known = keys.get(table, ())
    if close := difflib.get_close_matches(key.lower(), known, n=1):
        return f"did you mean {close[0]}?"
    return f"the keys here are {', '.join(known)}"
