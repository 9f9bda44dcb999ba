"""Wire types of SECINFO and SECINFO_NO_NAME."""

from fusionpy.xdr.codec import U32, Record
from fusionpy.xdr.constants import Flavor


class NoFlavor(Record, tag=int(Flavor.NONE)):
    pass


class SysFlavor(Record, tag=int(Flavor.SYS)):
    pass


class GssFlavor(Record, tag=int(Flavor.GSS)):
    mechanism: bytes
    quality_of_protection: U32
    service: U32


Offer = NoFlavor | SysFlavor | GssFlavor


class SecinfoResult(Record):
    offers: list[Offer]
