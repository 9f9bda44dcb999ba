"""SECINFO and SECINFO_NO_NAME. Their native steps have found the file that they ask about."""

from fusionpy._native.protocol.calls import Call
from fusionpy.nfs.service import Service
from fusionpy.xdr import secinfo as wire
from fusionpy.xdr.constants import Flavor
from fusionpy.xdr.files import Name, SecinfoNoName

# Three triples, two plain flavours and their count.
LONGEST_RESULT = 3 * 28 + 2 * 4 + 4
# 1.2.840.113554.1.2.2, without the tag and length of its DER encoding, as Linux sends and expects it.
_KERBEROS_5 = bytes.fromhex("2a864886f712010202")
_DEFAULT_QUALITY = 0
# RFC 8881 section 2.2.1.1.1.2.1 gives the services: none, integrity and privacy.
_OFFERS: dict[int, wire.Offer] = {
    Flavor.NONE: wire.NoFlavor(),
    Flavor.SYS: wire.SysFlavor(),
    Flavor.KRB5: wire.GssFlavor(_KERBEROS_5, _DEFAULT_QUALITY, 1),
    Flavor.KRB5I: wire.GssFlavor(_KERBEROS_5, _DEFAULT_QUALITY, 2),
    Flavor.KRB5P: wire.GssFlavor(_KERBEROS_5, _DEFAULT_QUALITY, 3),
}


async def secinfo(service: Service, call: Call, arguments: Name) -> wire.SecinfoResult:
    return _answer(call)


async def secinfo_no_name(service: Service, call: Call, arguments: SecinfoNoName) -> wire.SecinfoResult:
    return _answer(call)


def _answer(call: Call) -> wire.SecinfoResult:
    file = call.take_found()
    flavors = call.flavors_of(file)
    if file.export_id == 0:
        # Linux keeps the first flavour that works until it is refused, so none must not come before any other.
        flavors = sorted(flavors, key=lambda flavor: flavor == Flavor.NONE) or [Flavor.SYS]
    # Both operations use up the current file handle (RFC 8881 section 2.6.3.1.1.8).
    call.set_current(None)
    return wire.SecinfoResult([_OFFERS[flavor] for flavor in flavors])
