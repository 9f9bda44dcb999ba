"""Keeps `home_quota` in force: for homes that other programs put in place, and when the setting changes."""

import asyncio
import math
import os
import time
from dataclasses import dataclass, field

from fusionpy._native.vfs.references import FileRef
from fusionpy.blocking import ThreadPool
from fusionpy.config import Export
from fusionpy.errors import printable
from fusionpy.exports.homes.names import open_subdirectory, subdirectories, user_of
from fusionpy.identity.errors import IdentityError
from fusionpy.logs import throttled_logger
from fusionpy.quota.choices import read_choice
from fusionpy.quota.quotas import QuotaError, Quotas
from fusionpy.vfs import projects, walking
from fusionpy.vfs.tree import Served

logger = throttled_logger(__name__)

# For what leaves the root's ctime alone, such as a new account for a directory that is there.
_SURVEY_SECONDS = 60
# A failure may come at the end of a long walk.
_RETRY_SECONDS = 600
_SURVEYS_AT_ONCE = 16
_LABELLED_AT_ONCE = 4


@dataclass(eq=False)
class _Watch:
    """Of one export under one set of settings. At most one survey runs for it, and one job for each of its homes."""

    export: Export
    root: FileRef
    size: int
    is_over: bool = False
    is_surveying: bool = False
    seen_ctime: int = 0
    surveyed_at: float = -math.inf
    # By name: until when a home is left alone. That is for ever while it has a job.
    busy_until: dict[str, float] = field(default_factory=dict)


class QuotaKeeper:
    """Nothing waits for its threads: an interrupted labelling starts afresh the next time."""

    def __init__(self) -> None:
        self._surveys = ThreadPool("home survey", _SURVEYS_AT_ONCE)
        self._labelling = ThreadPool("home labels", _LABELLED_AT_ONCE)

    async def run(self, served: Served) -> None:
        watches: dict[tuple[int, Export], _Watch] = {}
        try:
            while True:
                watches = _follow(watches, served)
                self._start_surveys(list(watches.values()))
                await asyncio.sleep(1)
        finally:
            for watch in watches.values():
                watch.is_over = True
            self._surveys.close(wait=False)
            self._labelling.close(wait=False)

    def _start_surveys(self, watches: list[_Watch]) -> None:
        for watch in watches:
            if not watch.is_surveying:
                watch.is_surveying = True
                self._surveys.submit(self._survey, watch)

    def _survey(self, watch: _Watch) -> None:
        root = watch.root
        try:
            if not watch.is_over and _is_due(watch, root):
                with walking.reopened(root.descriptor) as parent:
                    for name, status in subdirectories(parent):
                        self._examine(watch, parent, name, status.st_uid)
        except (OSError, IdentityError) as error:
            _report(watch, "the homes", error)
        finally:
            watch.is_surveying = False

    def _examine(self, watch: _Watch, parent: int, name: str, owner: int) -> None:
        if watch.is_over or watch.busy_until.get(name, 0) > time.monotonic():
            return
        watch.busy_until.pop(name, None)
        try:
            with walking.closing(open_subdirectory(parent, name)) as home:
                if _is_settled(home, watch.size) or user_of(name, owner) is None:
                    return
                if projects.is_top(home):
                    _keep(watch, home, name)
                    return
        except FileNotFoundError:
            return
        except (OSError, QuotaError) as error:
            _report(watch, f"'{name}'", error)
            return
        watch.busy_until[name] = math.inf
        self._labelling.submit(_label, watch, name)


def _follow(watches: dict[tuple[int, Export], _Watch], served: Served) -> dict[tuple[int, Export], _Watch]:
    following: dict[tuple[int, Export], _Watch] = {}
    for export, root in served.roots.items():
        if export.home_quota is not None:
            key = (root.export_id, export)
            following[key] = watch = watches.pop(key, None) or _Watch(export, root, int(export.home_quota))
            # The old reference would keep a replaced tree alive.
            watch.root = root
    for watch in watches.values():
        watch.is_over = True
    return following


def _is_due(watch: _Watch, root: FileRef) -> bool:
    ctime, now = os.fstat(root.descriptor).st_ctime_ns, time.monotonic()
    if ctime == watch.seen_ctime and now < watch.surveyed_at + _SURVEY_SECONDS:
        return False
    # A second change in the same tick would leave the ctime as it is, so a fresh one is looked at again.
    watch.seen_ctime = 0 if 0 <= time.time_ns() - ctime < 10**9 else ctime
    watch.surveyed_at = now
    return True


def _is_settled(home: int, size: int) -> bool:
    """Spares the name service a question for each home."""
    choice = read_choice(home)
    return choice is not None and (choice.size == size or not choice.is_default) and projects.is_top(home)


def _label(watch: _Watch, name: str) -> None:
    root, again = watch.root, 0.0
    try:
        if not watch.is_over:
            with walking.closing(open_subdirectory(root.descriptor, name)) as home:
                _keep(watch, home, name)
    except FileNotFoundError:
        pass
    except (OSError, QuotaError) as error:
        again = time.monotonic() + _RETRY_SECONDS
        _report(watch, f"'{name}'", error)
    finally:
        watch.busy_until[name] = again


def _keep(watch: _Watch, home: int, name: str) -> None:
    quotas = Quotas(home, watch.export.path)
    if not quotas.lock_directory(wait=False):
        return
    if projects.is_top(home):
        if quotas.follow_default(watch.size):
            logger.info("the home of '%s' follows the changed home_quota", printable(name))
    elif (left_out := quotas.give_default(watch.size)) is not None:
        uncounted = f"; {left_out} links and special files are not counted" if left_out else ""
        logger.info("the home of '%s' has its quota now%s", printable(name), uncounted)


def _report(watch: _Watch, subject: str, error: Exception) -> None:
    cause = getattr(error, "strerror", None) or error
    logger.error("%s", printable(f"cannot apply home_quota to {subject} in {watch.export.path}: {cause}"))
