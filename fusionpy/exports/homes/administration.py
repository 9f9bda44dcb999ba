"""What `fusionpy home` does in one export. Each change is planned first, so that a refusal changes nothing."""

import fcntl
import functools
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fusionpy.config import Export
from fusionpy.config.exports import NOBODY
from fusionpy.exports.homes import archive
from fusionpy.exports.homes.archive import Retired
from fusionpy.exports.homes.making import Maker
from fusionpy.exports.homes.names import is_reserved, open_subdirectory, status_of, subdirectories, user_of
from fusionpy.exports.homes.people import Person
from fusionpy.identity.accounts import Account
from fusionpy.quota.quotas import Kind, Quota, QuotaError, Quotas
from fusionpy.vfs import walking


class Obstacle(Exception):
    """Why one person's step cannot be planned."""


class Step(NamedTuple):
    # The words for it, before and after.
    planned: str
    done: str
    run: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Home:
    name: str
    uid: int | None
    # "active", "no account", "retired" or "none".
    state: str
    path: str | None = None
    quota: Quota | None = None
    retired_at: int | None = None


class Administration:
    """`root` is the export's root, open for reading. Methods wait, and raise OSError, QuotaError or IdentityError."""

    def __init__(self, export: Export, root: int) -> None:
        self._export, self._root = export, root
        self._maker = Maker("command")

    def take_turn(self) -> None:
        """Until the root is closed. Any draft of a command's is then one that a crash has left."""
        fcntl.flock(self._root, fcntl.LOCK_EX)
        self._maker.remove_drafts(self._root)

    @functools.cached_property
    def _retired(self) -> dict[str, list[Retired]]:
        by_name: dict[str, list[Retired]] = {}
        for retired in sorted(archive.list_retired(self._root)):
            by_name.setdefault(retired.name, []).append(retired)
        return by_name

    def has_home(self, name: str) -> bool:
        """For a name that has no account. A directory of root's is then nobody's home."""
        if is_reserved(name) or len(os.fsencode(name)) > os.fstatvfs(self._root).f_namemax:
            return False
        status = status_of(self._root, name)
        return name in self._retired or bool(status and stat.S_ISDIR(status.st_mode) and status.st_uid)

    def plan_adding(self, person: Person) -> Step:
        status, account = self._status_of(person), person.account
        assert account is not None
        if status and status.st_uid != account.uid:
            raise Obstacle(f"its directory belongs to uid {status.st_uid}; retire that, or chown -R it")
        if status:
            return Step("has a home", "has a home")
        if (retired := Retired(person.name, account.uid)) in self._retired.get(person.name, ()):
            return Step("would be brought back", "brought back", lambda: archive.bring_back(self._root, retired))
        return Step("would get a home", "made", lambda: self._make(account))

    def plan_retiring(self, person: Person) -> Step:
        status, account = self._status_of(person), person.account
        earlier = self._retired.get(person.name, [])
        if status:
            # The owner, since the login may have passed to another person.
            retired = Retired(person.name, status.st_uid or (account.uid if account else 0))
            if retired in earlier:
                raise Obstacle(f"it has a home, and also {retired.path}; rename one of them")
            if status.st_dev != os.fstat(self._root).st_dev:
                raise Obstacle("its home is a mount point; unmount it")
            return Step("would be retired", f"retired to {retired.path}", lambda: archive.retire(self._root, retired))
        if own := [each for each in earlier if account is None or each.uid == account.uid]:
            return Step("is retired already", "is retired already", lambda: self._finish_retiring(own))
        assert account is not None
        return Step("would be retired, unused", "retired, unused", lambda: self._retire_unused(account))

    def homes(self) -> Iterator[Home]:
        for name, status in subdirectories(self._root):
            if (uid := user_of(name, status.st_uid)) is not None:
                yield self._describe(name, uid, "active", name)
            elif status.st_uid:
                yield self._describe(name, status.st_uid, "no account", name)
        for entries in self._retired.values():
            for retired in entries:
                yield self._describe(retired.name, retired.uid, "retired", retired.path)

    def _status_of(self, person: Person) -> os.stat_result | None:
        if is_reserved(person.name):
            raise Obstacle("that cannot name a home")
        if person.account and person.account.uid in (0, NOBODY, self._export.anonymous_uid):
            raise Obstacle("root and the anonymous user have no home here")
        status = status_of(self._root, person.name)
        if status and not stat.S_ISDIR(status.st_mode):
            raise Obstacle("what has its name is not a directory; move that away")
        return status

    def _make(self, account: Account) -> None:
        self._maker.make(self._export, self._root, account)
        os.fsync(self._root)

    def _retire_unused(self, account: Account) -> None:
        """It is the home in the archive that keeps the server from making another."""
        self._make(account)
        archive.retire(self._root, Retired(account.name, account.uid))

    def _finish_retiring(self, entries: list[Retired]) -> None:
        for retired in entries:
            archive.close(self._root, retired)

    @functools.cached_property
    def _has_quotas(self) -> bool:
        try:
            return Quotas(self._root, self._export.path).is_counted(Kind.PROJECT)
        except QuotaError:
            return False

    def _describe(self, name: str, uid: int, state: str, path: str) -> Home:
        with walking.closing(open_subdirectory(self._root, path)) as home:
            quota = Quotas(home, path).read_directory() if self._has_quotas else None
            retired_at = archive.retired_at(home) if state == "retired" else None
        return Home(name, uid, state, os.path.join(self._export.path, path), quota, retired_at)
