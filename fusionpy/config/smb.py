"""The [smb] table, and the names of shares."""

import re
from pathlib import PurePosixPath

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import check_number, refusal

# Of the second share of an export that some networks may write and others only read.
READ_ONLY_SUFFIX = "-ro"
# Windows takes 80 characters.
_LONGEST_SHARE_NAME = 80 - len(READ_ONLY_SUFFIX)
# Windows forbids most others, and in smb.conf they would be syntax.
_SHARE_NAME = re.compile(r"[\w.&()@#!~'-]+(?: [\w.&()@#!~'-]+)*\$?")
_UNFIT_FOR_NAME = re.compile(r"[^\w.-]")
# Samba gives these sections a meaning of their own, and ignores spaces in them.
_RESERVED = {"global": "global-share", "globals": "globals-share", "homes": "home", "printers": "printers-share"}
_NETBIOS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,14}")
_DOMAIN = re.compile(r"[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63})+")


class Smb(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/laptops.md describes each setting."""

    port: int = 445
    name: str = "fusionpy"
    domain: str | None = None
    workgroup: str | None = None

    def __post_init__(self) -> None:
        check_number("smb.port", self.port, 1, 65535)
        for key in ("name", "workgroup"):
            value = getattr(self, key)
            if (value is not None or key == "name") and not (isinstance(value, str) and _NETBIOS_NAME.fullmatch(value)):
                raise refusal(f"smb.{key}", f"expected up to 15 letters, digits and hyphens, not {value!r}")
        if self.domain is not None:
            if not (isinstance(self.domain, str) and _DOMAIN.fullmatch(self.domain)):
                raise refusal("smb.domain", f"expected a name such as ad.example.org, not {self.domain!r}")
            force_setattr(self, "domain", self.domain.lower())

    @property
    def short_domain(self) -> str:
        """As in SHORT\\alice."""
        return (self.workgroup or (self.domain or "workgroup").partition(".")[0]).upper()


def check_share_name(value: object) -> None:
    if isinstance(value, bool):
        return
    if not isinstance(value, str) or value.lower() in ("true", "false", "yes", "no"):
        raise refusal("export.smb", f"expected true or false, without quotes, or the share's name, not {value!r}")
    if len(value) > _LONGEST_SHARE_NAME or not _SHARE_NAME.fullmatch(value) or not value.strip("."):
        raise refusal(
            "export.smb",
            f"'{value[:100]}' cannot name a share; use up to {_LONGEST_SHARE_NAME} letters, digits, single spaces"
            " and .-_&()@#!~'",
        )
    if value.lower().replace(" ", "") in (*_RESERVED, "ipc$", "admin$"):
        raise refusal("export.smb", f"Samba keeps the name '{value}' for itself; choose another")


def share_name(smb: bool | str, path: str) -> str:
    """Of an export that is shared."""
    if isinstance(smb, str):
        return smb
    name = _UNFIT_FOR_NAME.sub("_", PurePosixPath(path).name)[:_LONGEST_SHARE_NAME]
    return _RESERVED.get(name.lower(), name) if name.strip(".") else "root"
