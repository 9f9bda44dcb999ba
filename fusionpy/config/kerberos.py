"""The [kerberos] table."""

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import normal_path


class Kerberos(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    keytab: str = "/etc/krb5.keytab"

    def __post_init__(self) -> None:
        force_setattr(self, "keytab", normal_path("kerberos.keytab", self.keytab))
