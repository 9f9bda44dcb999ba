"""Reads and changes a file's `user.` attributes as the caller. A key is a name without that prefix."""

import errno
import os
from collections.abc import Callable
from typing import TypeVar

from fusionpy._native.vfs.credentials import Caller
from fusionpy._native.vfs.references import FileRef
from fusionpy.xdr.constants import Status
from fusionpy.xdr.status import NfsError

_Result = TypeVar("_Result")

_PREFIX = b"user."
# Linux's limits.
LONGEST_KEY = 255 - len(_PREFIX)
LONGEST_VALUE = 64 << 10

_STATUSES: dict[int | None, Status] = {errno.ENODATA: Status.NOXATTR, errno.E2BIG: Status.XATTR2BIG}


def _as_caller(caller: Caller, system_call: Callable[..., _Result], *arguments: object) -> _Result:
    """Not a context manager: from Python 3.12 on, one that replaces an error leaves a cycle that holds the file."""
    try:
        with caller:
            return system_call(*arguments)
    except OSError as error:
        if error.errno in _STATUSES:
            raise NfsError(_STATUSES[error.errno]) from error
        raise


def _change(file: FileRef, caller: Caller, system_call: Callable[..., None], *arguments: object) -> None:
    failed_syncs = file.failed_syncs
    _as_caller(caller, system_call, file.path, *arguments)
    file.sync_attributes(failed_syncs)


def read(file: FileRef, key: bytes, caller: Caller) -> bytes:
    if file.is_in_snapshot:
        file.require_read(caller)
    return _as_caller(caller, os.getxattr, file.path, _PREFIX + key)


def list_keys(file: FileRef, caller: Caller) -> list[bytes]:
    names = _as_caller(caller, os.listxattr, file.path)
    return [name.removeprefix(_PREFIX) for name in map(os.fsencode, names) if name.startswith(_PREFIX)]


def write(file: FileRef, key: bytes, value: bytes, flags: int, caller: Caller) -> None:
    _change(file, caller, os.setxattr, _PREFIX + key, value, flags)


def remove(file: FileRef, key: bytes, caller: Caller) -> None:
    _change(file, caller, os.removexattr, _PREFIX + key)
