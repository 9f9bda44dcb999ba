"""Runs a server, and libFuzzer against it. The server's threads and the fuzzer share one process and its counters."""

import asyncio
import ctypes
import itertools
import json
import logging
import os
import signal
import threading
import time
import traceback
from collections.abc import Coroutine
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec
import uvloop

import fusionpy
from fusionpy.config.exports import FLAVORS
from fusionpy.nfs4 import recalls
from fusionpy.server import counters
from fusionpy.state.store import KEY_NAME
from support.certificates import Authority
from support.client.gss import Principal
from support.fuzzing.confinement import SCRATCH
from support.fuzzing.job import Job
from support.fuzzing.seeds import LONGEST, SEEDS
from support.fuzzing.targets import Targets
from support.fuzzing.world import SOFT_ADDRESS, TCP_ADDRESS, World
from support.launcher import check_nothing_is_left
from support.server import export as described

_PACKAGE = str(Path(fusionpy.__file__).parent)
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)


class _AbortOnException(logging.StreamHandler):
    """The server survives an exception in the front end, and logs it. Here that is a finding."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            super().emit(record)
            os.abort()


class Driver:
    def __init__(self, job: Job, volume: Path, principal: Principal) -> None:
        self._job, self._results = job, Path(job.results)
        self._lines: list[tuple[str, int]] = []
        self._executions = self._mutants = 0
        logging.basicConfig(handlers=[_AbortOnException()])
        threading.excepthook = lambda failure: self._abort(failure.exc_value)
        threading.settrace(self._count_lines)
        # No input returns its delegation in time, and each would wait a second for that.
        mock.patch.object(recalls, "WAIT_SECONDS", 0.002).start()
        export = volume / "export"
        export.mkdir()
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        authority = Authority(SCRATCH)
        self._server = fusionpy.Server(self._config(export, authority))
        self._on_front_end(self._server.__aenter__())
        handle_key = (SCRATCH / "state" / KEY_NAME).read_bytes()
        self._world = World(export, handle_key, principal, authority, has_tls=job.target == "tls")
        self._targets = Targets(self._world)
        made = [self._world.with_placeholders(seed) for seed in SEEDS[job.target](self._world)]
        self._seeds = {seed for seed in made if len(seed) <= LONGEST} | {Path(p).read_bytes() for p in job.replayed}

    def run(self) -> None:
        """libFuzzer ends the process."""
        corpus = self._results / "corpus"
        corpus.mkdir(exist_ok=True)
        for index, seed in enumerate(sorted(self._seeds)):
            (corpus / f"seed-{index}").write_bytes(seed)
        self._ends_at = time.monotonic() + self._job.seconds
        words = ["fuzzer", str(corpus), f"-artifact_prefix={self._results}/", f"-seed={self._job.seed}"]
        words += [f"-max_len={LONGEST}", "-timeout=100", "-rss_limit_mb=4096", "-detect_leaks=0", "-handle_xfsz=0"]
        words += ["-entropic=0", "-reload=0", "-print_funcs=0", "-verbosity=0"]
        # Naming every edge takes seconds, which only a long run can spare.
        words.append(f"-print_coverage={int(self._job.seconds > 0)}")
        arguments = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
        ctypes.CDLL(None).LLVMFuzzerRunDriver(
            ctypes.byref(ctypes.c_int(len(words))), ctypes.byref(ctypes.pointer(arguments)), _Callback(self._take)
        )

    def _config(self, export: Path, authority: Authority) -> fusionpy.Config:
        settings = {
            "state_dir": str(SCRATCH / "state"),
            "port": TCP_ADDRESS[1],
            "soft_fabric_port": SOFT_ADDRESS[1],
            "threads": {"protocol": 1, "data": 2, "metadata": 2},
            "kerberos": {"keytab": self._job.keytab},
            "tls": authority.settings(),
            "audit": {"directory": str(SCRATCH / "audit"), "known_names": 1000},
            "export": [described(export, audit="changes", security=FLAVORS)],
        }
        return msgspec.convert(settings, fusionpy.Config)

    def _count_lines(self, *_: object) -> None:
        """As a new thread's trace function, it puts the native one in its place."""
        ctypes.PyDLL(None).count_lines(ctypes.py_object(_PACKAGE), ctypes.py_object(self._lines))

    def _on_front_end(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _take(self, address: int, length: int) -> int:
        try:
            data = ctypes.string_at(address, length)
            is_seed = data in self._seeds
            self._world.begin_input(must_be_fresh=is_seed)
            getattr(self._targets, self._job.target)(data)
            self._targets.settle()
            self._executions += 1
            self._mutants += not is_seed
            if self._mutants > self._job.inputs and time.monotonic() >= self._ends_at:
                self._finish()
        except BaseException as error:
            self._abort(error)
        return 0

    def _abort(self, error: BaseException) -> None:
        """libFuzzer then saves the input."""
        traceback.print_exception(error)
        os.abort()

    def _finish(self) -> None:
        async def stop() -> dict[str, int]:
            figures = counters.snapshot(self._server._service)
            await self._server.__aexit__()
            return figures

        self._targets.close()
        self._world.leave()
        figures = self._on_front_end(stop())
        del self._server
        check_nothing_is_left()
        by_file = itertools.groupby(sorted(self._lines), lambda place: os.path.relpath(place[0], _PACKAGE))
        summary = {
            "executions": self._executions,
            "cpu_seconds": time.process_time(),
            "counters": figures,
            "lines": {name: [line for _, line in places] for name, places in by_file},
        }
        (self._results / "summary.json").write_text(json.dumps(summary))
        # libFuzzer prints its coverage and exits, before the next input.
        signal.raise_signal(signal.SIGUSR1)
