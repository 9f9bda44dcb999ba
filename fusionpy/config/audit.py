"""The [audit] table."""

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import normal_path


class Audit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    directory: str = "/var/log/fusionpy"

    def __post_init__(self) -> None:
        force_setattr(self, "directory", normal_path("audit.directory", self.directory))
