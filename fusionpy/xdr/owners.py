"""The names of users and groups on the wire. They are decimal numbers or name@domain (RFC 8881 section 5.9)."""

from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

# The next number means "unchanged" to chown.
_LARGEST_ID = 2**32 - 2


def is_name(text: bytes) -> bool:
    """OWNER@ and its like have no domain."""
    return b"@" in text and not text.endswith(b"@")


def id_of(name: bytes) -> int:
    if not name:
        raise NfsError(Status.INVAL)
    if len(name) > 10 or not name.isdigit() or int(name) > _LARGEST_ID:
        raise NfsError(Status.BADOWNER)
    return int(name)
