"""Tells the administrator of connections that were closed for a limit or an RDMA error. RPC cannot tell the client."""

from ipaddress import IPv4Address, IPv6Address

from fusionpy._native.nfs4.sessions import MAX_REQUEST
from fusionpy._native.transport.closures import Closure, take, take_failed_work
from fusionpy.logs import throttled_logger

logger = throttled_logger(__name__)

_STALLED = "stopped in the middle of a call or a reply"
_CAUSES = {
    Closure.RECORD_TOO_LONG: f"announced a record of more than {MAX_REQUEST:,} bytes; it may not be an NFS client",
    Closure.STALLED: f"{_STALLED}; check that machine and its link",
    Closure.STALLED_WHILE_OTHERS_WAITED: f"{_STALLED} while others waited for buffers; check that machine and its link",
    Closure.STALLED_IN_HANDSHAKE: "asked for TLS and did not finish the handshake; check that tlshd runs there",
    Closure.DATA_BEFORE_HANDSHAKE: "asked for TLS and went on in the clear; it may not be an NFS client",
}

_OWN_CARD = "the card or its driver has failed; see dmesg"
_MTU = "compare the MTU at both ends"
# By ibv_wc_status.
_LIKELY_CAUSES = {
    1: f"a message was longer than agreed; {_MTU}",
    2: "the card rejected the request itself; check that its provider, driver and firmware go together",
    4: "the card could not reach the server's memory; look for IOMMU faults in dmesg",
    7: f"the client's card answered wrongly; {_MTU}, and see that machine's dmesg",
    9: f"the client's card rejected the request; {_MTU}, and see that machine's dmesg",
    10: "the client had withdrawn its memory, as it does when a call is interrupted or times out",
    11: "the client's card could not carry out the request; look for IOMMU faults in that machine's dmesg",
    12: "the client or its link is down, or the fabric drops packets; check PFC, and the MTU of every switch port",
    13: "the client had no receive posted, and will connect again; if this repeats, see that machine's dmesg",
}


def report_closures() -> None:
    for cause, explanation in _CAUSES.items():
        count, packed = take(cause)
        if count:
            logger.warning("closed %sa connection of %s, which %s", _others(count), _unpack(packed), explanation)
    for work in take_failed_work():
        logger.warning(
            "closed %sa connection of %s on %s, where a %s failed: %s (status %d, vendor error %#x); likely cause: %s",
            _others(work["count"]),
            _unpack(work["address"]),
            work["device"],
            "receive" if work["is_receive"] else "send, RDMA Read or RDMA Write",
            work["status_text"],
            work["status"],
            work["vendor_error"],
            _LIKELY_CAUSES.get(work["status"], _OWN_CARD),
        )


def _others(count: int) -> str:
    return f"{count - 1} other connections and " if count > 1 else ""


def _unpack(packed: bytes) -> IPv4Address | IPv6Address:
    address = IPv6Address(packed)
    return address.ipv4_mapped or address
