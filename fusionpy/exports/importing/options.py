"""The options of an exports(5) entry, applied as exportfs applies them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fusionpy.config.exports import FLAVORS, LARGEST_ID, NOBODY, XPRTSEC_MODES


class OptionError(ValueError):
    """exportfs refuses the option."""


@dataclass(frozen=True, slots=True)
class Switches:
    """The options that may differ between flavours."""

    read_only: bool = True
    root_squash: bool = True
    all_squash: bool = False
    privileged_port: bool = True


@dataclass(frozen=True, slots=True)
class Options:
    # What a flavour starts with when it is first named.
    switches: Switches = Switches()
    # In the order of preference.
    named_flavors: Mapping[str, Switches] = field(default_factory=dict)
    anonymous_uid: int = NOBODY
    anonymous_gid: int = NOBODY
    cross_mounts: bool = False
    # Empty unless it is named.
    xprtsec_modes: frozenset[str] = frozenset()
    mount_point: bool | str = False
    has_fsid_number: bool = False
    is_root: bool = False
    # Why each option that cannot be carried over cannot. Without an obstacle the entry would grant more than it did.
    obstacles: Mapping[str, str] = field(default_factory=dict)
    omissions: Mapping[str, str] = field(default_factory=dict)

    @property
    def flavors(self) -> Mapping[str, Switches]:
        return self.named_flavors or {"sys": self.switches}

    @property
    def xprtsec(self) -> str:
        """The weakest that it takes."""
        return min(self.xprtsec_modes, key=XPRTSEC_MODES.index, default="none")


_SWITCHES = {
    "ro": {"read_only": True},
    "rw": {"read_only": False},
    "root_squash": {"root_squash": True},
    "no_root_squash": {"root_squash": False},
    "all_squash": {"all_squash": True},
    "no_all_squash": {"all_squash": False},
    "secure": {"privileged_port": True},
    "insecure": {"privileged_port": False},
}
_IDS = {"anonuid": "anonymous_uid", "anongid": "anonymous_gid"}
_FLAVOR_NAMES = {name: name for name in FLAVORS} | {"unix": "sys", "null": "none"}
# They concern NFSv3 or knfsd's own workings, or change nothing that a client may do.
_HARMLESS = frozenset(
    "sync async wdelay no_wdelay subtree_check no_subtree_check hide nohide acl no_acl pnfs no_pnfs"  # noqa: SIM905
    " nordirplus sign_fh auth_nlm no_auth_nlm secure_locks insecure_locks".split()
)
_OBSTACLES = {
    "refer": "clients would get the directory itself; write a [[referral]] table instead",
    "squash_uids": "only root or everyone can be squashed",
    "squash_gids": "only root or everyone can be squashed",
}
# As strtoul reads them.
_NUMBER = re.compile(r"[+-]?(?:0[xX][0-9a-fA-F]+|0[0-7]*|[1-9][0-9]*)")
_ZERO = re.compile(r"root|[+-]?(?:0[xX])?0+")
_UUID_DIGITS = 32


def with_list(options: Options, text: str) -> Options:
    """An option applies to the flavours of the `sec=` before it in its own list, and to any first named later."""
    active: list[str] = []
    words = [word.lstrip(" \t") for word in text.split(",")]
    for word in words if words[-1] else words[:-1]:
        if word.startswith("sec="):
            active = _flavors_in(word)
            new = {flavor: options.switches for flavor in active if flavor not in options.named_flavors}
            options = replace(options, named_flavors={**options.named_flavors, **new})
        elif change := _SWITCHES.get(word):
            changed = {flavor: replace(options.named_flavors[flavor], **change) for flavor in active}
            switches = replace(options.switches, **change)
            options = replace(options, switches=switches, named_flavors={**options.named_flavors, **changed})
        elif word not in _HARMLESS:
            options = replace(options, **_changes_by(word, options))
    return options


def _flavors_in(option: str) -> list[str]:
    try:
        return [_FLAVOR_NAMES[name] for name in option.removeprefix("sec=").split(":")]
    except KeyError as error:
        raise OptionError(f"{option} has the unknown flavour {error}") from None


def _changes_by(option: str, options: Options) -> dict[str, Any]:
    name, equals, value = option.partition("=")

    def obstacle(reason: str) -> dict[str, Any]:
        return {"obstacles": {**options.obstacles, name: reason}}

    def omission(reason: str) -> dict[str, Any]:
        return {"omissions": {**options.omissions, name: reason}}

    match name, equals:
        case "crossmnt" | "nocrossmnt", "":
            return {"cross_mounts": name == "crossmnt"}
        case "mountpoint" | "mp", _:
            if value and not (value.startswith("/") and value.isprintable()):
                return obstacle(f"'{value}' is not an absolute path")
            return {"mount_point": os.path.normpath(value) if value else True}
        case "anonuid" | "anongid", "=":
            if not re.fullmatch(r"[+-]?[0-9]{1,18}", value):
                raise OptionError(f"{option} is not a number")
            # Old files say -2, which the kernel takes as unsigned.
            number = int(value) % 2**32
            return {_IDS[name]: number} if number <= LARGEST_ID else obstacle(f"knfsd too refuses the id {value}")
        case "fsid", "=":
            if value == "root" or _NUMBER.fullmatch(value):
                return {"has_fsid_number": True, "is_root": _ZERO.fullmatch(value) is not None}
            if len(re.findall("[0-9a-fA-F]", value)) != _UUID_DIGITS:
                raise OptionError(f"{option} is neither a number, a UUID nor root")
            # An earlier number is overwritten by the one that the UUID begins with, or else by 0.
            leading = _NUMBER.match(value)
            return {"is_root": options.has_fsid_number and (not leading or _ZERO.fullmatch(leading[0]) is not None)}
        case "xprtsec", "=":
            modes = frozenset(value.split(":"))
            if not modes.issubset(XPRTSEC_MODES):
                raise OptionError(f"{option} has an unknown mode")
            return {"xprtsec_modes": options.xprtsec_modes | modes}
        case "security_label", "":
            return omission("clients cannot read or set security labels")
        case "replicas", "=":
            return omission("clients are not told of other servers")
        case "reexport", "=":
            return {} if value == "none" else omission("only XFS and ext4 can be exported")
        case _, "=" if name in _OBSTACLES:
            return obstacle(_OBSTACLES[name])
    raise OptionError(f"'{option}' is not an option of exports(5)" if option else "a list has an empty option")
