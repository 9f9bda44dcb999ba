"""The upcall that makes a caller's home directory. Native code has checked the caller's right to one."""

import os
from collections.abc import Callable

from fusionpy._native.nfs4.calls import Call
from fusionpy._native.nfs4.homes import note_visit
from fusionpy._native.vfs.references import FileRef
from fusionpy.audit.log import CreationNote
from fusionpy.errors import printable
from fusionpy.exports.homes.archive import is_retired
from fusionpy.exports.homes.names import is_reserved, is_taken
from fusionpy.identity.accounts import Account
from fusionpy.identity.errors import NameServiceUnreachable
from fusionpy.logs import throttled_logger
from fusionpy.nfs4.service import Service
from fusionpy.quota.quotas import QuotaError
from fusionpy.xdr.constants import Op, Status
from fusionpy.xdr.status import NfsError

logger = throttled_logger(__name__)


async def make_home(service: Service, call: Call) -> None:
    await (_on_lookup if call.opcode == Op.LOOKUP else _on_visit)(service, call)


async def _on_lookup(service: Service, call: Call) -> None:
    """NOENT only when it is sure, since clients remember it."""
    try:
        account = await service.name_service.account_of(call.caller.uid)
    except NameServiceUnreachable:
        raise NfsError(Status.DELAY) from None
    if account is None or os.fsencode(account.name) != call.obstacle.text or not _can_be_named(call, account):
        raise NfsError(Status.NOENT)
    if (status := await _provide(service, call, account)) != Status.OK:
        raise NfsError(status)


async def _on_visit(service: Service, call: Call) -> None:
    """The operation goes on whatever happens here: the caller may well have a home, or want none."""
    uid = call.caller.uid
    try:
        account = await service.name_service.account_of(uid)
    except NameServiceUnreachable:
        account = None
    if account is not None and _can_be_named(call, account):
        await _provide(service, call, account)
    note_visit(call.current.export_id, uid)


def _can_be_named(call: Call, account: Account) -> bool:
    try:
        call.current.check_name(os.fsencode(account.name))
        if is_reserved(account.name):
            raise NfsError(Status.BADNAME)
    except NfsError:
        logger.warning("uid %d gets no home directory: '%s' cannot name one", account.uid, printable(account.name))
        return False
    return True


async def _provide(service: Service, call: Call, account: Account) -> Status:
    return await provide_home(service, call.current, account, lambda: service.audit.expect_creation(call))


async def provide_home(
    service: Service, root: FileRef, account: Account, expect_creation: Callable[[], CreationNote]
) -> Status:
    """OK if the name is there now."""
    name = account.name
    try:
        # Those who have a home do not queue behind those who are getting one.
        if await service.workers.run_unrefused(root.volume, lambda: is_taken(root.descriptor, name)):
            return Status.OK
        # In this order, a home that is being retired just now is found in one place or the other.
        if await service.workers.run_unrefused(root.volume, lambda: is_retired(root.descriptor, name, account.uid)):
            logger.warning(
                "'%s' is retired, and gets no home directory; 'fusionpy home add' undoes that", printable(name)
            )
            return Status.NOENT
        await _make(service, root, account, expect_creation())
        return Status.OK
    except OSError as error:
        cause = error.strerror or str(error)
    except QuotaError as error:
        cause = str(error)
    except NfsError:
        cause = "its name could not be synced"
    logger.error("cannot make the home directory of '%s': %s", printable(name), printable(cause))
    return Status.IO


async def _make(service: Service, root: FileRef, account: Account, note_creation: CreationNote) -> None:
    failed_syncs = root.failed_syncs
    inode = await service.homes.make(root, account)
    if inode is not None:
        # Before the sync: the directory is there even if that fails.
        note_creation(root, os.fsencode(account.name), inode)
        logger.info("made the home directory of '%s'", printable(account.name))
        await service.workers.run_unrefused(root.volume, root.sync, failed_syncs)
