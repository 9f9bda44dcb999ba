"""The [[limit]] tables."""

import contextlib
import math
import re
from collections.abc import Collection
from datetime import UTC, date, datetime
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import (
    WORDS_FOR_ALL,
    check_number,
    check_single,
    items,
    normal_network,
    normal_path,
    refusal,
)
from fusionpy.config.exports import LARGEST_ID
from fusionpy.config.units import lacks_unit, parse_rate, seconds_in
from fusionpy.errors import StartupError

EACH = "*"
SCOPES = ("user", "group", "client", "export")
RATES = ("bandwidth", "operations")
MAX_LIMITS = 4096
# At this rate one transfer of 1 MiB takes 16 s.
_LOWEST_BANDWIDTH = 64 << 10
_GROUP = re.compile(r"[@%+:]|(?:net)?group[:=]|g(?:id)?[:=]", re.IGNORECASE)
# A list, a pattern or a range of uids.
_SEVERAL_USERS = re.compile(r"[,;:|*?\[\s]|^[\d+.-]+$")


class Limit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rates of a user, each member of a group, a client or an export. With neither, it lifts a wider limit."""

    user: int | str | None = None
    client: str | None = None
    export: str | None = None
    bandwidth: int | str | None = None
    operations: int | None = None
    group: int | str | None = None
    # TOML's date or time, or a text. Whoever reads it finds ISO 8601 in UTC, or None.
    until: Any = None

    def __post_init__(self) -> None:
        if sum(getattr(self, scope) is not None for scope in SCOPES) != 1:
            raise refusal("limit", "give exactly one of user, group, client and export")
        if self.user is not None:
            force_setattr(self, "user", _normal_user(self.user))
        if self.group is not None:
            force_setattr(self, "group", _normal_group(self.group))
        if self.until is not None:
            force_setattr(self, "until", _normal_time(self.until))
        if self.client not in (None, EACH):
            check_single("limit.client", str(self.client))
            force_setattr(self, "client", normal_network("limit.client", str(self.client)))
        if self.export not in (None, EACH):
            force_setattr(self, "export", normal_path("limit.export", self.export))
        if self.bandwidth is not None:
            force_setattr(self, "bandwidth", _parse_bandwidth(self.bandwidth))
        if self.operations is not None:
            check_number("limit.operations", self.operations, 1, 10**9)

    @property
    def subject(self) -> tuple[str, int | str]:
        return next((scope, value) for scope in SCOPES if (value := getattr(self, scope)) is not None)

    @property
    def ends_at(self) -> float:
        return math.inf if self.until is None else datetime.fromisoformat(self.until).timestamp()


def distinct_limits(value: object, export_paths: Collection[str]) -> tuple[Limit, ...]:
    limits = () if value in ((), []) else items("limit", value, Limit)
    if len(limits) > MAX_LIMITS:
        raise StartupError(f'limit: more than {MAX_LIMITS:,}; give most users one limit, with user = "*"')
    seen = set()
    exports = {None, EACH, *export_paths}
    for index, limit in enumerate(limits):
        scope, name = limit.subject
        key, setting = f"limit.{scope}", ("limit", index, scope)
        if limit.subject in seen:
            raise refusal(key, f"{name} has two limits; put both rates in one", setting)
        if limit.export not in exports:
            raise refusal(key, f"{name} is not an export; the exports are {', '.join(export_paths)}", setting)
        seen.add(limit.subject)
    return limits


def _name_or_id(key: str, value: object, expected: str) -> int | str:
    name = value.strip() if isinstance(value, str) else value
    if isinstance(name, str) and re.fullmatch(r"-?\d{1,20}", name, re.ASCII):
        name = int(name)
    if isinstance(name, int):
        check_number(key, name, 0, LARGEST_ID)
    elif not isinstance(name, str) or not name or not name.isprintable():
        raise refusal(key, f"expected {expected}, not {value!r}")
    return name


def _normal_user(value: object) -> int | str:
    key = "limit.user"
    user = _name_or_id(key, value, 'a name, a uid or "*"')
    if isinstance(user, int):
        return user
    if _GROUP.match(user):
        raise refusal(key, f"{user!r} is a group; give its bare name as group, not as user")
    if user.lower() in WORDS_FOR_ALL:
        raise refusal(key, f'{user!r} would be one user; write "*" for each user, or the uid if it is a name')
    if user != EACH and _SEVERAL_USERS.search(user):
        raise refusal(key, f"{user!r} looks like several users; give each a limit, or the uid if it is one name")
    return user


def _normal_group(value: object) -> int | str:
    key = "limit.group"
    group = _name_or_id(key, value, "a name or a gid")
    if isinstance(group, int):
        return group
    if group == EACH:
        raise refusal(key, 'for each user, whatever their groups, give "*" as user')
    if _GROUP.match(group):
        raise refusal(key, f"{group!r} has a prefix; give the group's bare name or its gid")
    # Active Directory's groups have spaces in their names.
    if _SEVERAL_USERS.search(group.replace(" ", "_")):
        raise refusal(key, f"{group!r} looks like several groups; give each a limit, or the gid if it is one name")
    return group


def _normal_time(value: object) -> str:
    """As `fusionpy audit` reads one: a date stands for its first moment, and the zone is the host's by default."""
    key, text = "limit.until", value.isoformat() if isinstance(value, date) else value
    if isinstance(text, str):
        with contextlib.suppress(ValueError, OverflowError):
            # By way of the host's zone, in which it must be possible to show it.
            return datetime.fromisoformat(text.strip()).astimezone().astimezone(UTC).isoformat(timespec="seconds")
        if seconds_in(text) is not None:
            raise refusal(key, f"{text!r} is a length of time; give a date, or use fusionpy limit set --for")
    raise refusal(key, f"expected a date or time such as 2030-01-31 or 2030-01-31T14:00:00, not '{text}'")


def _parse_bandwidth(value: object) -> int:
    key = "limit.bandwidth"
    rate = parse_rate(key, value)
    if rate == 0:
        raise refusal(key, "0 would allow nothing; leave bandwidth out for no limit")
    if rate < _LOWEST_BANDWIDTH:
        fix = f"give a unit, as in {rate}MiB/s" if lacks_unit(value) else "give at least that"
        raise refusal(key, f"{value!r} is below 64 KiB/s; {fix}")
    return rate
