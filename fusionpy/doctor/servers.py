"""Finds the servers that run on this host, or else the settings of one that would."""

import functools
import ipaddress
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec

from fusionpy.config import Config, load_config
from fusionpy.config.server import DEFAULT_STATE_DIR
from fusionpy.doctor.findings import Check, Finding
from fusionpy.doctor.probes import Probe
from fusionpy.errors import StartupError
from fusionpy.server.checking import load_checked
from fusionpy.server.facts import Facts

INSTALLED_FILE = Path("/etc/fusionpy/fusionpy.toml")

# Takes a state directory. Returns its server's facts as JSON holds them, or None if none runs. May raise Unreachable.
Ask = Callable[[str], object]


class Unreachable(Exception):
    """The text is a cause and then a remedy."""


class Survey:
    def __init__(self, ask: Ask, seconds: float) -> None:
        self._ask, self._seconds = ask, seconds
        self.running: dict[str, Facts] = {}
        self.configs: list[Config] = []
        # Whether it is certain that no server runs.
        self.is_idle = True

    def find(self, state_dirs: Mapping[str, str | None], config_file: Path | None) -> Iterator[Finding]:
        if config_file is not None:
            yield self._read(config_file)
        state_dirs = state_dirs or {self.configs[0].state_dir if self.configs else DEFAULT_STATE_DIR: None}
        yield from self._ask_all(state_dirs)
        if self.is_idle and config_file is None and os.path.exists(INSTALLED_FILE) and DEFAULT_STATE_DIR in state_dirs:
            yield self._read(INSTALLED_FILE)
            if self.configs and self.configs[0].state_dir not in state_dirs:
                state_dirs = {self.configs[0].state_dir: None}
                yield from self._ask_all(state_dirs)
        if self.is_idle:
            yield Check("server.running", "server").note(
                f"none is running on {', '.join(state_dirs)}", "systemctl start fusionpy, or give --state-dir"
            )
        if self.running and config_file is None:
            self.configs = [facts.config for facts in self.running.values()]
        if not self.configs and not self.is_idle:
            yield Check("config.valid", "server").unchecked(
                "its limits, volumes and keytab were not checked", "mend the above; --config FILE names the latter two"
            )
        elif not self.configs:
            yield Check("config.valid", "server").unchecked(
                "without a server's settings, its volumes and keytab were not checked", "give --config FILE"
            )

    def _ask_all(self, state_dirs: Mapping[str, str | None]) -> Iterator[Finding]:
        probes = [Probe(functools.partial(self._ask, each), self._seconds) for each in state_dirs]
        for (state_dir, volume), probe in zip(state_dirs.items(), probes, strict=True):
            check = Check("server.running", f"server of volume {volume}" if volume else f"server on {state_dir}")
            try:
                if (answer := probe.result()) is not None:
                    self.running[check.subject] = msgspec.convert(answer, Facts)
                elif volume:
                    yield check.problem("it is not running", "see `crm_mon -1`, and the server's log")
                else:
                    continue
            except TimeoutError:
                yield check.problem(
                    f"it gave no answer in {self._seconds} s",
                    "look at its log and for disk errors in dmesg; restart it",
                )
            except (msgspec.ValidationError, StartupError):
                yield check.unchecked("it is of another release than this command", "restart it")
            except (Unreachable, OSError) as error:
                cause, _, remedy = str(error).partition("; ")
                yield check.unchecked(cause, remedy or "see its log")
            self.is_idle = False

    def _read(self, path: Path) -> Finding:
        """A file with a missing directory still says what else to examine."""
        check = Check("config.valid", f"settings {path}")
        try:
            self.configs = [Probe(lambda: load_config(path), self._seconds).result()]
            Probe(lambda: load_checked(path, thorough=True), self._seconds).result()
        except StartupError as error:
            return check.refusal(str(error).removeprefix(f"{path}: "))
        except OSError:
            return check.unchecked(f"its paths gave no answer in {self._seconds} s", "look for disk errors in dmesg")
        return check.ok("the file is valid on this host")


def examine(subject: str, facts: Facts) -> Iterator[Finding]:
    yield Check("server.running", subject).ok(f"it is running as process {facts.process.pid}, and answers")
    for each in facts.problems:
        check = Check(f"server.{each.kind}", subject)
        verdict = check.warning if each.is_warning else check.problem
        kind = {"snapshots": "snapshots", "smb": "SMB"}.get(each.kind, f"{each.kind} directory")
        yield verdict(f"{each.path} ({kind}): {each.problem}", each.remedy)
    check = Check("server.rdma", subject)
    remedy = "bind it to an address that a GID or an IPoIB interface has; `fusionpy status` gives the cause"
    if not facts.rdma_addresses:
        yield check.problem(f"it serves only TCP, on {', '.join(facts.config.bind)}", remedy)
        return
    yield check.ok(f"it listens for RDMA on {', '.join(facts.rdma_addresses)}")
    others = (address for address in facts.config.bind if address not in facts.rdma_addresses)
    if tcp_only := [address for address in others if not ipaddress.ip_address(address).is_loopback]:
        yield check.note(f"it serves only TCP on {', '.join(tcp_only)}", f"if that is not meant, {remedy}")
