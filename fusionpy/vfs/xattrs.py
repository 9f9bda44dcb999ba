"""Reads and changes a file's `user.` attributes as the caller. A key is a name without that prefix."""

import contextlib
import errno
import os
from collections.abc import Iterator

from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.objects import Object
from fusionpy.vfs.attributes import made_stable
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

_PREFIX = b"user."
# Linux's limits.
LONGEST_KEY = 255 - len(_PREFIX)
LONGEST_VALUE = 64 << 10

_STATUSES: dict[int | None, Status] = {errno.ENODATA: Status.NOXATTR, errno.E2BIG: Status.XATTR2BIG}


@contextlib.contextmanager
def _acting_as(caller: Caller) -> Iterator[None]:
    try:
        with caller:
            yield
    except OSError as error:
        if error.errno in _STATUSES:
            raise NfsError(_STATUSES[error.errno]) from error
        raise


def read(file: Object, key: bytes, caller: Caller) -> bytes:
    with _acting_as(caller):
        return os.getxattr(file.path, _PREFIX + key)


def list_keys(file: Object, caller: Caller) -> list[bytes]:
    with _acting_as(caller):
        names = os.listxattr(file.path)
    return [name.removeprefix(_PREFIX) for name in map(os.fsencode, names) if name.startswith(_PREFIX)]


def write(file: Object, key: bytes, value: bytes, flags: int, caller: Caller) -> None:
    with made_stable(file), _acting_as(caller):
        os.setxattr(file.path, _PREFIX + key, value, flags)


def remove(file: Object, key: bytes, caller: Caller) -> None:
    with made_stable(file), _acting_as(caller):
        os.removexattr(file.path, _PREFIX + key)
