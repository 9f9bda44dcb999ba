"""The [identity] table."""

import msgspec

from fusionpy.config.checks import check_choice, check_number


class Identity(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    domain: str | None = None
    groups: str = "auto"
    cache_seconds: int = 300

    def __post_init__(self) -> None:
        check_choice("identity.groups", self.groups, ("auto", "client", "server"))
        check_number("identity.cache_seconds", self.cache_seconds, 1, 86400)
