"""The [[limit]] tables."""

from collections.abc import Collection

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import check_number, items, normal_network, normal_path, parse_size
from fusionpy.config.exports import LARGEST_ID
from fusionpy.errors import StartupError

EACH = "*"
SCOPES = ("user", "client", "export")
MAX_LIMITS = 4096
# At this rate one transfer of 1 MiB takes 16 s.
_LOWEST_BANDWIDTH = 64 << 10


class Limit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rates of one user, client or export. With neither rate, it exempts that one from a wider limit."""

    user: int | str | None = None
    client: str | None = None
    export: str | None = None
    bandwidth: int | str | None = None
    operations: int | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, scope) is not None for scope in SCOPES) != 1:
            raise StartupError("limit: give exactly one of user, client and export")
        if self.user is not None:
            force_setattr(self, "user", _normal_user(self.user))
        if self.client not in (None, EACH):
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


def distinct_limits(value: object, export_paths: Collection[str]) -> tuple[Limit, ...]:
    limits = () if value in ((), []) else items("limit", value, Limit)
    if len(limits) > MAX_LIMITS:
        raise StartupError(f'limit: more than {MAX_LIMITS:,}; give most users one limit, with user = "*"')
    seen = set()
    for limit in limits:
        scope, name = limit.subject
        if limit.subject in seen:
            raise StartupError(f"limit.{scope}: {name} has two limits; put both rates in one")
        if limit.export not in (None, EACH, *export_paths):
            raise StartupError(f"limit.export: {name} is not an export; the exports are {', '.join(export_paths)}")
        seen.add(limit.subject)
    return limits


def _normal_user(value: object) -> int | str:
    user = value.strip() if isinstance(value, str) else value
    if isinstance(user, str) and user.isascii() and user.isdigit():
        user = int(user[:20])
    if isinstance(user, int):
        check_number("limit.user", user, 0, LARGEST_ID)
    elif not isinstance(user, str) or not user or not user.isprintable():
        raise StartupError(f'limit.user: expected a name, a uid or "*", not {value!r}')
    return user


def _parse_bandwidth(value: object) -> int:
    rate = parse_size("limit.bandwidth", value.strip().removesuffix("/s") if isinstance(value, str) else value)
    if rate < _LOWEST_BANDWIDTH:
        raise StartupError(f"limit.bandwidth: {value!r} is below 64 KiB/s; give a unit, as in 100MiB/s")
    return rate
