"""The audit log, as the rest of the server sees it. Nothing that the front end calls here waits."""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterable

from msgspec.structs import replace

from fusionpy._native.nfs4.calls import Call
from fusionpy._native.observe.audit import aggregates, backlog, known_names, replies
from fusionpy._native.observe.audit.events import Occasion
from fusionpy._native.vfs.references import FileRef
from fusionpy.audit import checkpoints, directory
from fusionpy.audit.clients import ClientHosts
from fusionpy.audit.describing import Describer
from fusionpy.audit.events import Who
from fusionpy.audit.journal import Journal
from fusionpy.audit.paths import Paths, Root
from fusionpy.audit.records import NewerFormat, Record, text_of
from fusionpy.audit.users import UserNames
from fusionpy.audit.writer import Writer, own_record
from fusionpy.background import Background
from fusionpy.config.audit import Audit
from fusionpy.errors import StartupError
from fusionpy.identity import accounts
from fusionpy.problems import Problem
from fusionpy.vfs.tree import Roots

logger = logging.getLogger(__name__)

_STALL_CHECK_SECONDS = 0.5

# Takes an export's root, and the name and the file id of a directory that the server has made there.
CreationNote = Callable[[FileRef, bytes, int], None]


class AuditLog:
    """Without a writer, no export is audited and it does nothing."""

    def __init__(self) -> None:
        self._writer: Writer | None = None
        self._users: UserNames | None = None
        self._parts = contextlib.ExitStack()
        self._background = Background()
        # By export id. Those of removed exports stay, for the events that are still to come.
        self._roots: dict[int, Root] = {}
        self._levels: dict[str, str] = {}
        self._expired: set[int] = set()
        self._hosts = ClientHosts()
        self._settings = Audit()

    @property
    def is_running(self) -> bool:
        return self._writer is not None

    def can_adopt(self, new: Audit) -> bool:
        """Once the log is open, only its retention can change."""
        old = self._settings
        return not self.is_running or new == replace(old, retention=new.retention, retention_size=new.retention_size)

    async def cover(self, settings: Audit, roots: Roots) -> None:
        """Call before these exports are served. The log opens once one is audited. Raises StartupError."""
        if not self._writer and all(export.audit == "off" for export in roots):
            return
        levels = {text_of(os.fsencode(export.path)): export.audit for export in roots}
        self._roots |= await asyncio.to_thread(_describe, roots)
        if not self._writer:
            await asyncio.to_thread(self._open, settings, levels)
            self._background.start(_watch_for_stalls())
        else:
            if levels != self._levels:
                record = own_record("reload", audited=levels)
                self._writer.note(lambda describer: record)
            self._writer.follow(settings, levels)
        self._settings, self._levels = settings, levels

    def abandon_replies(self) -> None:
        """Call once the connections are closing, so that a log that cannot be written does not hold up the stop."""
        if self._writer:
            replies.abandon()

    async def close(self) -> None:
        await self._background.close()
        await asyncio.to_thread(self._parts.close)

    def _open(self, settings: Audit, levels: dict[str, str]) -> None:
        with contextlib.ExitStack() as parts:
            self._writer, self._users = _start(settings, Describer(Paths(self._roots), self._hosts), levels, parts)
            self._parts = parts.pop_all()

    def problem(self) -> Problem | None:
        return self._writer.condition.problem() if self._writer else None

    def flush_names(self) -> None:
        if self._users:
            self._users.flush()

    def introduce(self, client_id: int, host: str | None) -> None:
        self._hosts.add(client_id, host)

    def forget(self, client_id: int) -> None:
        self._hosts.retire(client_id)
        if self._writer:
            self._writer.sweep(Occasion.CLIENT_GONE, client_id)

    def note_expired(self, client_ids: Iterable[int]) -> None:
        """All the clients whose leases have expired by now. They may keep their state for hours."""
        if self._writer:
            earlier, self._expired = self._expired, set(client_ids)
            for client_id in self._expired - earlier:
                self._writer.sweep(Occasion.LEASE_EXPIRED, client_id)

    def offer(self, record: Record, may_wait: bool) -> bool:
        """A record of SMB's. Return False if the caller is to wait, and then offer it again."""
        return self._writer is None or self._writer.offer(record, may_wait)

    def expect_creation(self, call: Call) -> CreationNote:
        """For a directory that the server makes on the caller's behalf, perhaps after the call has ended."""
        writer = self._writer
        if writer is None or not call.is_audited:
            return lambda root, name, file_id: None
        call.await_record()
        caller = call.caller
        address, port = call.peer
        user = call.flavor, call.claimed_uid, caller.uid, caller.gid, call.principal
        who = Who(call.client_id, address, port, *user, call.xprtsec, call.certificate)

        def note(root: FileRef, name: bytes, file_id: int) -> None:
            export_id, now = root.export_id, time.time_ns()
            writer.note(lambda describer: describer.home_record(who, export_id, now, name, file_id))

        return note


@contextlib.asynccontextmanager
async def running_audit() -> AsyncIterator[AuditLog]:
    """Enter before the threads start, and leave after they have stopped."""
    log = AuditLog()
    try:
        yield log
    finally:
        await log.close()


async def _watch_for_stalls() -> None:
    while True:
        await asyncio.sleep(_STALL_CHECK_SECONDS)
        replies.check_for_stall()


def _start(
    settings: Audit, describer: Describer, levels: dict[str, str], parts: contextlib.ExitStack
) -> tuple[Writer, UserNames]:
    descriptor = directory.claim(settings.directory)
    parts.callback(os.close, descriptor)
    try:
        journal = Journal(descriptor, int(settings.rotate_size))
        parts.callback(journal.close)
        recovered = checkpoints.recover(descriptor)
    except NewerFormat as error:
        raise StartupError(f"the audit log in {settings.directory} has {error}") from None
    except OSError as error:
        raise StartupError(f"cannot open the audit log in {settings.directory}: {error.strerror}") from None
    known_names.start(settings.known_names)
    parts.callback(known_names.stop)
    aggregates.start()
    parts.callback(aggregates.stop)
    eventfd = backlog.start(int(settings.queue_size), settings.on_failure == "wait")
    parts.callback(backlog.stop)
    replies.start()
    users = UserNames(_user_name, lambda: os.eventfd_write(eventfd, 1))
    parts.callback(users.close)
    writer = Writer(settings, descriptor, journal, describer, users, eventfd)
    writer.follow(settings, levels)
    writer.start([_first_record(levels, journal), *recovered])
    parts.callback(writer.stop)
    return writer, users


def _describe(roots: Roots) -> dict[int, Root]:
    return {root.export_id: Root.of(export, root) for export, root in roots.items()}


def _user_name(uid: int) -> str | None:
    try:
        return text_of(os.fsencode(accounts.user_name(uid)))
    except accounts.IdentityError:
        return None


def _first_record(levels: dict[str, str], journal: Journal) -> Record:
    is_unclean = bool(journal.torn_bytes) or (journal.last_record is not None and journal.last_record.event != "stop")
    if is_unclean:
        logger.warning(
            "the audit log was not closed: records after number %d may be missing%s",
            journal.head.sequence,
            f", and {journal.torn_bytes} bytes of a torn line were left in place" if journal.torn_bytes else "",
        )
    return own_record(
        "start",
        host=text_of(os.fsencode(socket.gethostname())),
        audited=levels,
        unclean=is_unclean or None,
        torn_bytes=journal.torn_bytes or None,
    )
