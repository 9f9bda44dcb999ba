"""The [tls] table."""

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import normal_path


class Tls(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Files in PEM. docs/tls.md describes each."""

    certificate: str
    key: str
    authority: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "certificate", normal_path("tls.certificate", self.certificate))
        force_setattr(self, "key", normal_path("tls.key", self.key))
        if self.authority is not None:
            force_setattr(self, "authority", normal_path("tls.authority", self.authority))
