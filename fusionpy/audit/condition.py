"""How the log's disk is doing. The writer keeps this current, so the front end can tell without touching the disk."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator

from fusionpy._native.observe.audit import backlog
from fusionpy.config.audit import Audit
from fusionpy.logs import throttled_logger
from fusionpy.problems import Problem

logger = throttled_logger(__name__)

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# FusionpyAuditDiskFilling, in deploy/monitoring/alerts.yml, has the same.
_LEAST_FREE_SHARE = 0.1
_STALL_SECONDS, _HUNG_SECONDS = 1, 5
_CONSEQUENCES = {"wait": "audited operations wait", "continue": "records are dropped once the queue is full"}
_MAKE_ROOM = "free space on its disk, for example by moving the oldest audit-*.jsonl files to another"
_REMEDIES = {
    "full": f"{_MAKE_ROOM}; the server then goes on by itself",
    "hung": "look for disk errors in dmesg; once the disk answers, the server goes on by itself",
    "failed": "look for disk errors in dmesg; restart the server only if the disk has to be mounted again",
}


class Condition:
    def __init__(self, settings: Audit) -> None:
        self._directory = settings.directory
        self._consequence = _CONSEQUENCES[settings.on_failure]
        self._failure: Problem | None = None
        self._warning: Problem | None = None
        self._busy_since: float | None = None

    def problem(self) -> Problem | None:
        since = self._busy_since
        if since is not None and (seconds := time.monotonic() - since) >= _HUNG_SECONDS:
            return self._fault("hung", f"no answer from the disk for {seconds:.0f} s")
        return self._failure or self._warning

    @property
    def is_stalled(self) -> bool:
        since = self._busy_since
        return self._failure is not None or (since is not None and time.monotonic() - since >= _STALL_SECONDS)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._busy_since = None

    def note_outcome(self, error: OSError | None) -> None:
        """Of an attempt to write. After an error, nothing more that needs a record is let in."""
        earlier, self._failure = self._failure, self._failure_by(error) if error else None
        if self._failure != earlier:
            backlog.set_failing(self._failure is not None)
            if self._failure:
                logger.error("%s; %s", self._failure.problem, self._failure.remedy)
            else:
                logger.warning("the audit log can be written again")

    def measure_space(self, directory: int) -> None:
        """Waits. A disk that cannot tell will also fail a write."""
        with contextlib.suppress(OSError):
            disk, warning = os.fstatvfs(directory), None
            if disk.f_bavail < _LEAST_FREE_SHARE * disk.f_blocks:
                free = f"{disk.f_bavail * disk.f_frsize >> 20} MiB ({disk.f_bavail / disk.f_blocks:.0%})"
                text = f"the audit log's disk has only {free} free, and when it is full, {self._consequence}"
                warning = Problem("audit", self._directory, "filling", text, _MAKE_ROOM)
            self._warning = warning

    def _failure_by(self, error: OSError) -> Problem:
        return self._fault("full" if error.errno in NO_ROOM else "failed", error.strerror or str(error))

    def _fault(self, state: str, cause: str) -> Problem:
        text = f"cannot write the audit log: {cause}; until it can be, {self._consequence}"
        return Problem("audit", self._directory, state, text, _REMEDIES[state])
