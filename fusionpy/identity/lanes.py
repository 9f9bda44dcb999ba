"""Threads for look-ups. They are daemons, unlike an executor's, so one that hangs cannot keep the process alive."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable

# Runs on a look-up thread, raises nothing, and returns what the front end is to do next.
Job = Callable[[], Callable[[], None]]


class Lane:
    """Its methods belong to the front end. Threads start when they are first needed."""

    def __init__(self, name: str, threads: int, capacity: int) -> None:
        self.name = name
        self._most_threads = threads
        self._capacity = capacity
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._threads = 0
        self._is_closed = False
        # Jobs that wait or run.
        self.backlog = 0
        self.refusals = 0

    def submit(self, job: Job) -> bool:
        """Return whether there was room."""
        if self._threads <= self.backlog and self._threads < self._most_threads and not self._is_closed:
            # Without another thread, those that there are do the work.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._work, name=f"nss-{self.name}", daemon=True).start()
                self._threads += 1
        if self.backlog >= self._capacity or not self._threads or self._is_closed:
            self.refusals += 1
            return False
        self.backlog += 1
        self._jobs.put(job)
        return True

    def close(self) -> None:
        """Does not wait. Whatever still runs is never heard of."""
        self._is_closed = True
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            sequel = job()
            # The loop may have closed during the job.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._finish, sequel)

    def _finish(self, sequel: Callable[[], None]) -> None:
        self.backlog -= 1
        if not self._is_closed:
            sequel()
