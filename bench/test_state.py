"""What opens, locks and reloads cost at a lab's usual size and at ten times it, with the tests' own client."""

import contextlib
import fcntl
import functools
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.client import ops
from support.client.constants import Op, Share
from support.client.lock_ops import Locker, LockType, lock
from support.client.nfs import Client
from support.client.results import CURRENT
from support.server import ServerProcess, export
from support.volumes import loop_volume

from fusionpy.cli.control import ask

from .generator import Figures
from .rounds import MARKS, Rounds
from .servers import SUBJECT, Server

pytestmark = MARKS
REPEATS = 1000


class Lab:
    """One server, and what the cases do to it. A case gives its figure, at a size."""

    def __init__(self, work: Path, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))
        self.volume = stack.enter_context(loop_volume(work))
        self.server = ServerProcess(work, [export(self.volume)], embedded=False)
        stack.callback(self.server.stop)

    def new_client(self, backchannel: bool = False) -> Client:
        if not self.server.running:
            self.server.start()
        client = Client(functools.partial(self.server.connect, "tcp"))
        self._stack.callback(client.disconnect)
        return client.establish(backchannel, operations=64)

    def new_file(self, client: Client, name: str = "file") -> bytes:
        (self.volume / name).touch()
        return client.handle(self.volume / name)

    def cpu_seconds(self) -> float:
        return Server(SUBJECT, 0, self.server.pid, Path()).cpu_seconds()

    def cpu_us_for(self, step: Callable[[int], object], repeats: int = REPEATS) -> float:
        before = self.cpu_seconds()
        for number in range(repeats):
            step(number)
        return 1e6 * (self.cpu_seconds() - before) / repeats

    def lock_among_ranges(self, size: int) -> float:
        holder, rival = self.new_client(), self.new_client()
        file = self.new_file(holder)
        latest = Locker(holder, file).lock(offset=0, length=1).stateid.at(0)
        locks = [lock(latest, LockType.WRITE, 4 * number, 1) for number in range(1, size)]
        for at in range(0, len(locks), 60):
            holder.on(file, *locks[at : at + 60]).checked()
        locker, places = Locker(rival, file), random.Random(0)
        return self.cpu_us_for(lambda _: locker.lock(offset=4 * places.randrange(size) + 2, length=1).unlock())

    def hand_over_among_waiters(self, size: int) -> float:
        client = self.new_client()
        file = self.new_file(client)
        line = [Locker(client, file, b"first").lock()]
        line += [Locker(client, file, b"%d" % number).queue_up() for number in range(size)]

        def hand_over(number: int) -> None:
            holder = line[number % len(line)]
            holder.unlock()
            line[(number + 1) % len(line)].lock(LockType.WRITEW)
            holder.queue_up()

        return self.cpu_us_for(hand_over)

    def _cpu_us_for_each_file(self, size: int, *operations: object) -> float:
        client = self.new_client()
        root = client.handle(self.volume)
        for number in range(size):
            (self.volume / f"{number}").touch()
        return self.cpu_us_for(
            lambda number: client.on(root, ops.open(f"{number}", Share.READ), *operations).checked(), size
        )

    def open_files(self, size: int) -> float:
        return self._cpu_us_for_each_file(size)

    def locked_files(self, size: int) -> float:
        return self._cpu_us_for_each_file(size, lock(CURRENT, LockType.READ, owner=b"locker"))

    def fewest_delegations(self, size: int) -> float:
        """100 clients come in turn, and each reads its own files. Asked to choose, they return all, as Linux does."""
        self.server.settings["lease"] = 1800
        held: dict[Client, list[list[ops.Operation]]] = {}
        fewest = size
        for number in range(100):
            directory = self.volume / f"{number}"
            directory.mkdir()
            for name in range(size):
                (directory / f"{name}").touch()
            client = self.new_client(backchannel=True)
            held[client], here = [], client.handle(directory)
            for first in range(0, size, 250):
                names = range(first, min(first + 250, size))
                opens = [
                    [ops.putfh(here), ops.open(f"{n}", Share.READ), ops.getfh(), ops.close(CURRENT)] for n in names
                ]
                for reply in client.pipeline(opens, depth=16):
                    if delegation := reply[Op.OPEN].delegation:
                        held[client].append([ops.putfh(reply[Op.GETFH]), ops.delegreturn(delegation.stateid)])
                for holder in held.keys() - {client}:
                    holder.compound()
                    if holder.callbacks.received:
                        holder.pipeline(held[holder], depth=16)
                        holder.callbacks.received.clear()
                        held[holder].clear()
            fewest = min(fewest, len(held[client]))
        return fewest

    def idle_among_local_locks(self, size: int) -> float:
        """The server watches /proc/locks for programs that wait for an expired client."""
        self.server.settings["lease"] = 2
        client = self.new_client()
        Locker(client, self.new_file(client)).lock()
        for number in range(size // 100):
            descriptor = os.open(self.volume / f"{number}", os.O_RDWR | os.O_CREAT)
            self._stack.callback(os.close, descriptor)
            for place in range(100):
                fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, 2 * place)
        time.sleep(4)
        return self.cpu_us_for(lambda _: time.sleep(1), 30) / 1e4

    def reload_among_clients(self, size: int) -> float:
        """With 100 exports of 100 rules each. TEST_STATEID needs the front end."""
        rules = [{"networks": [f"10.0.{number}.0/24"]} for number in range(99)] + [{"networks": ["127.0.0.1/32"]}]
        self.server.exports = [export(self.volume / f"{number}", client=rules) for number in range(100)]
        for number in range(100):
            (self.volume / f"{number}").mkdir()
        for _ in range(size):
            client = self.new_client()
            Locker(client, self.new_file(client, "0/file"))
        longest = 0.0
        with ThreadPoolExecutor(1) as thread:
            reloaded = thread.submit(ask, self.server.settings["state_dir"], "reload", {})
            while not reloaded.done():
                start = time.monotonic()
                client.run(ops.test_stateid([]))
                longest = max(longest, time.monotonic() - start)
        reloaded.result()
        return 1e3 * longest


CASES = {
    "LOCK and LOCKU among ranges": (Lab.lock_among_ranges, 10_000, "CPU µs"),
    "Hand-over among waiters": (Lab.hand_over_among_waiters, 100, "CPU µs"),
    "OPEN, of so many files": (Lab.open_files, 1000, "CPU µs"),
    "OPEN and LOCK, of so many files": (Lab.locked_files, 300, "CPU µs"),
    "Delegations, for 100 clients of so many files": (Lab.fewest_delegations, 500, "Fewest that one got"),
    "Idle, with an expired holder, among local locks": (Lab.idle_among_local_locks, 10_000, "% of a core"),
    "Reload, among clients": (Lab.reload_among_clients, 100, "Longest pause, ms"),
}


@contextlib.contextmanager
def new_lab(work: Path) -> Iterator[Lab]:
    with contextlib.ExitStack() as stack:
        yield Lab(work, stack)


@pytest.mark.parametrize("case", CASES)
def test_state(case: str, rounds: Rounds, work: Path) -> None:
    measure, size, unit = CASES[case]

    def one_round() -> Figures:
        figures: Figures = {"size": size}
        for name, times in (("usual", 1), ("tenfold", 10)):
            with new_lab(work) as lab:
                figures[name] = measure(lab, times * size)
        return figures

    figures = rounds.measure("state", one_round, long=True, cost=lambda figures: figures["tenfold"])
    rounds.benchmark.extra_info["unit"] = unit
    assert figures["usual"] > 0
