"""The limits in force: those of the settings with what commands changed, their ends, and the ids that they name."""

import asyncio
import contextlib
import ipaddress
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from msgspec.structs import replace

from fusionpy._native.rpc import limits as native
from fusionpy.background import Background
from fusionpy.blocking import ThreadPool
from fusionpy.config import Config
from fusionpy.config.limits import EACH, RATES, Limit, distinct_limits
from fusionpy.errors import StartupError, printable
from fusionpy.exports import limit_overrides
from fusionpy.exports.limit_members import Members
from fusionpy.exports.limit_overrides import Overrides
from fusionpy.identity import accounts
from fusionpy.identity.answers import Answers
from fusionpy.identity.cache import Cache
from fusionpy.identity.errors import NameServiceUnreachable
from fusionpy.identity.name_service import NameService
from fusionpy.logs import throttled_logger, unthrottled_logger
from fusionpy.vfs.tree import directory_id

logger = throttled_logger(__name__)
history = unthrottled_logger(__name__)

_RETRY_SECONDS = 10
_MOST_NAMES = 8192

_Whom = int | ipaddress.IPv4Network | ipaddress.IPv6Network | None
_Rule = tuple[native.Scope, _Whom, int, int]
_Key = tuple[str, int | str]
# "user" or "group", and the name.
_Name = tuple[str, str]


class Entry(NamedTuple):
    limit: Limit
    # "file" or "command".
    source: str
    # What takes its place when it ends.
    afterwards: "Entry | None" = None


class Limits:
    """Belongs to the front end. A limit whose user or group cannot be found applies to nobody meanwhile."""

    def __init__(self, config: Config, stored: Overrides, names: Mapping[str, Cache[str, int]], members: Members):
        self._state_dir = Path(config.state_dir)
        self._export_paths = [export.path for export in config.exports]
        self._overrides = self._stored = stored
        self._names = names
        self._members = members
        self._ids: dict[_Name, int] = {}
        self._published: object = None
        self._next_end = math.inf
        self._saving = asyncio.Lock()
        self._has_new_names, self._has_new_end, self._is_unsaved = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def entries(self) -> list[Entry]:
        """One for each subject that has a limit now."""
        return list(self._entries(self._overrides).values())

    def cleared(self) -> list[Limit]:
        """The file's limits that a command has cleared."""
        return list(self._overrides.cleared)

    def ended(self) -> list[Limit]:
        """The file's limits whose time is over."""
        now, cleared = time.time(), {*self._overrides.cleared}
        return [limit for limit in self._overrides.settings if limit.ends_at <= now and limit not in cleared]

    def is_known(self, limit: Limit) -> bool:
        name = _name_in(limit)
        return name is None or name in self._ids

    async def set(self, given: Mapping[str, Any]) -> Entry:
        """A rate or end that is not given stays, and one that is None goes. With none given, all go."""
        limit = Limit(**given)
        if limit.ends_at <= time.time():
            raise StartupError(f"limit.until: {limit.until} has passed; give a later time")
        if name := _name_in(limit):
            self._ids[name] = await self._find(name)
        key, overrides = self._key(limit), self._overrides
        current = self._entries(overrides).get(key)
        kept = [field for field in (*RATES, "until") if field not in given]
        if current and len(kept) <= len(RATES):
            limit = replace(limit, **{field: getattr(current.limit, field) for field in kept})
            if limit.until and not current.limit.until and not given.keys() & RATES:
                # Only an end was given, so it is this limit that ends, and it must not come back.
                overrides = self._clearing(key)
        # One that ends only covers one that lasts.
        others = (each for each in overrides.limits if self._key(each) != key or (limit.until and not each.until))
        overrides = replace(overrides, limits=(*others, limit))
        entries = self._entries(overrides)
        distinct_limits([entry.limit for entry in entries.values()], self._export_paths)
        await self._commit(overrides)
        return entries.get(key, Entry(limit, "command"))

    async def clear(self, subject: Limit) -> None:
        await self._find_all([subject])
        if self._key(subject) not in self._entries(self._overrides):
            raise StartupError("{} {} has no limit of its own; see fusionpy limit list".format(*subject.subject))
        await self._commit(self._clearing(self._key(subject)))

    async def reset(self, subject: Limit | None) -> None:
        """Go back to the file's limit, for one subject or for all."""
        await self._find_all([subject] if subject else [])
        overrides = self._without(lambda limit: subject is None or self._key(limit) == self._key(subject))
        if subject and overrides == self._overrides:
            raise StartupError("no command has changed {} {}; see fusionpy limit list".format(*subject.subject))
        await self._commit(overrides)

    def follow(self, new: Config) -> None:
        """Take on what changed in the file. Limits that were set or cleared by command otherwise stay so."""
        edited = {self._key(limit) for limit in {*self._overrides.settings} ^ {*new.limits}}
        self._export_paths = [export.path for export in new.exports]
        exports = {None, EACH, *self._export_paths}

        def gives_way(limit: Limit) -> bool:
            if limit.export in exports and self._key(limit) not in edited:
                return False
            cause = "its table in the file has changed" if limit.export in exports else "it is no export any more"
            history.warning("what a command did to the limit of %s is undone: %s", _shown(limit), cause)
            return True

        self._overrides = replace(self._without(gives_way), settings=new.limits)
        self._publish()
        self._has_new_names.set()
        self._is_unsaved.set()

    async def expect(self, limits: Iterable[Limit]) -> None:
        """Look up their names. The name service may be down, and that must not keep everybody from their files."""
        if missing := await self._find_all(limits):
            names = ", ".join(name if kind == "user" else f"group {name}" for kind, name in missing)
            logger.warning("these limits apply only once the name service knows them: %s", names)

    async def keep_finding_names(self) -> None:
        while True:
            self._has_new_names.clear()
            missing = await self._find_all(entry.limit for entry in self.entries())
            await _wait(self._has_new_names, _RETRY_SECONDS if missing else None)

    async def keep_ending(self) -> None:
        while True:
            self._has_new_end.clear()
            left = self._next_end - time.time()
            if left > 0:
                # The clock may be set meanwhile.
                await _wait(self._has_new_end, None if left == math.inf else min(left, _RETRY_SECONDS))
                continue
            for limit in (*self._overrides.settings, *self._overrides.limits):
                if self._next_end <= limit.ends_at <= time.time():
                    history.info("a limit of %s has ended", _shown(limit))
            self._publish()
            self._has_new_names.set()

    async def keep_saving(self) -> None:
        while await self._is_unsaved.wait():
            self._is_unsaved.clear()
            if await self.save():
                await asyncio.sleep(_RETRY_SECONDS)

    async def save(self) -> str | None:
        """Return the cause of a failure, which is logged and tried again."""
        # A write must end before the next begins, even if whoever began it is cancelled.
        return await asyncio.shield(self._save())

    async def _save(self) -> str | None:
        async with self._saving:
            overrides = self._overrides
            if overrides == self._stored or not any(each.limits or each.cleared for each in (overrides, self._stored)):
                return None
            try:
                await asyncio.to_thread(limit_overrides.save, self._state_dir, overrides)
            except OSError as error:
                problem = f"cannot write {self._state_dir / limit_overrides.NAME}: {error.strerror}"
                logger.error("a restart would undo the last changes to the limits: %s", printable(problem))
                self._is_unsaved.set()
                return problem
            self._stored = overrides
            return None

    async def _commit(self, overrides: Overrides) -> None:
        """It applies even if it cannot be saved, since a volume that a user is filling is a reason for a limit."""
        now = time.time()
        self._overrides = replace(overrides, limits=tuple(each for each in overrides.limits if each.ends_at > now))
        self._publish()
        self._has_new_names.set()
        if problem := await self.save():
            raise StartupError(
                f"the change applies, but a restart would undo it: {problem};"
                f" put that right, and the server saves it within {_RETRY_SECONDS} s"
            )

    def _without(self, is_undone: Callable[[Limit], bool]) -> Overrides:
        old = self._overrides
        cleared, limits = (tuple(each for each in part if not is_undone(each)) for part in (old.cleared, old.limits))
        return Overrides(old.settings, cleared, limits)

    def _clearing(self, key: _Key) -> Overrides:
        rest = self._without(lambda limit: self._key(limit) == key)
        return replace(rest, cleared=(*rest.cleared, *(each for each in rest.settings if self._key(each) == key)))

    def _entries(self, overrides: Overrides) -> dict[_Key, Entry]:
        entries: dict[_Key, Entry] = {}
        now, cleared = time.time(), {*overrides.cleared}
        for limit in overrides.settings:
            if limit.ends_at > now and limit not in cleared:
                entries.setdefault(self._key(limit), Entry(limit, "file"))
        for limit in overrides.limits:
            if limit.ends_at > now:
                covered = entries.get(self._key(limit))
                while covered and covered.limit.ends_at <= limit.ends_at:
                    covered = covered.afterwards
                entries[self._key(limit)] = Entry(limit, "command", covered)
        return entries

    async def _find_all(self, limits: Iterable[Limit]) -> list[_Name]:
        """Look up the names that have not been found yet, and return those that are left."""
        names = list(dict.fromkeys(name for limit in limits if (name := _name_in(limit)) and name not in self._ids))
        results = await asyncio.gather(*map(self._find, names), return_exceptions=True)
        found = {name: result for name, result in zip(names, results, strict=True) if isinstance(result, int)}
        if found:
            self._ids |= found
            self._publish()
        return [name for name in names if name not in found]

    async def _find(self, wanted: _Name) -> int:
        kind, name = wanted
        id_kind, tool = ("uid", "id") if kind == "user" else ("gid", "getent group")
        try:
            number = await self._names[kind].get(name)
        except NameServiceUnreachable as error:
            raise StartupError(f"limit.{kind}: {error}; try again, or give the {id_kind}") from None
        if number is None:
            raise StartupError(
                f"limit.{kind}: there is no {kind} '{name}'; give a name that `{tool}` knows, or a {id_kind}"
            )
        return number

    def _key(self, limit: Limit) -> _Key:
        """A user or group is the same by name as by id."""
        name = _name_in(limit)
        return (name[0], self._ids[name]) if name and name in self._ids else limit.subject

    def _publish(self) -> None:
        now = time.time()
        rules: list[_Rule] = []
        groups: dict[int, tuple[int, int]] = {}
        for (scope, subject), (limit, *_) in self._entries(self._overrides).items():
            rates = int(limit.bandwidth or 0), limit.operations or 0
            if not self.is_known(limit):
                continue
            if scope == "group":
                groups[int(subject)] = rates
            else:
                rules.append((native.Scope[scope.upper()], _whom(scope, subject), *rates))
        rules.sort(key=lambda rule: _breadth(rule[1]))
        # New rules forgive every debt.
        if (rules, groups) != self._published:
            native.publish(rules, groups)
            self._published = rules, groups
        if groups:
            self._members.are_needed.set()
        else:
            self._members.are_needed.clear()
        ends = (limit.ends_at for limit in (*self._overrides.settings, *self._overrides.limits))
        self._next_end = min((end for end in ends if end > now), default=math.inf)
        self._has_new_end.set()


@contextlib.asynccontextmanager
async def enforcing_limits(config: Config, name_service: NameService) -> AsyncIterator[Limits]:
    stored = await asyncio.to_thread(limit_overrides.load, Path(config.state_dir))
    pool, background, members = ThreadPool("limits", 4, _MOST_NAMES), Background(), Members(name_service)
    names: dict[str, Cache[str, int]] = {
        kind: Cache(f"limited_{kind}s", find, Answers(_RETRY_SECONDS, _MOST_NAMES), pool)
        for kind, find in (("user", accounts.user_id), ("group", accounts.group_id))
    }
    limits = Limits(config, stored, names, members)
    try:
        await limits.expect([*config.limits, *stored.limits, *stored.cleared])
        limits.follow(config)
        for work in (limits.keep_finding_names, limits.keep_ending, limits.keep_saving, members.keep_following):
            background.start(work())
        yield limits
    finally:
        await background.close()
        await limits.save()
        pool.close(wait=False)
        for cache in names.values():
            cache.close()
        native.publish([], {})


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _name_in(limit: Limit) -> _Name | None:
    scope, subject = limit.subject
    return (scope, subject) if scope in ("user", "group") and isinstance(subject, str) and subject != EACH else None


def _shown(limit: Limit) -> str:
    return printable("{} {}".format(*limit.subject))


def _whom(scope: str, subject: int | str) -> _Whom:
    if isinstance(subject, int):
        return subject
    if subject == EACH:
        return None
    return ipaddress.ip_network(subject) if scope == "client" else directory_id(PurePosixPath(subject))


def _breadth(whom: _Whom) -> float:
    return math.inf if whom is None else 1 if isinstance(whom, int) else whom.num_addresses
