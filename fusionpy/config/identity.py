"""The [identity] table."""

import re

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import check_choice, check_number, items
from fusionpy.errors import StartupError

# Half of the longest owner that Linux takes, which leaves the rest for the name.
_DOMAIN = re.compile(r"[\w.-]{1,63}", re.ASCII)
_REALM = re.compile(r"[^\s@\\/\x00-\x1f\x7f]+")


class Identity(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    domain: str | None = None
    groups: str = "auto"
    cache_seconds: int = 300
    # Besides krb5.conf's default realm.
    trusted_realms: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.domain is not None and not (isinstance(self.domain, str) and _DOMAIN.fullmatch(self.domain)):
            raise StartupError(
                f"identity.domain: expected a name such as example.org, of at most 63 characters, not {self.domain!r}"
            )
        check_choice("identity.groups", self.groups, ("auto", "client", "server"))
        check_number("identity.cache_seconds", self.cache_seconds, 1, 86400)
        realms = () if self.trusted_realms in ((), []) else items("identity.trusted_realms", self.trusted_realms, str)
        for realm in realms:
            if not _REALM.fullmatch(realm):
                raise StartupError(f"identity.trusted_realms: expected a realm such as EXAMPLE.ORG, not {realm!r}")
        force_setattr(self, "trusted_realms", realms)
