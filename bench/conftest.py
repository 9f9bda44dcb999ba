"""The benchmarks' options, their shared set-up and the closing table."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from .generator import Generator
from .namespace import private_namespace
from .servers import Server, running_server
from .share import MIB, Share, make_share
from .table import Results, format_table

RESULTS = pytest.StashKey[Results]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fusionpy benchmarks")
    group.addoption("--seconds", type=float, default=3.0, help="length of a round (default: 3)")
    group.addoption("--rounds", type=int, default=3, help="rounds for each server and workload (default: 3)")
    group.addoption("--file-mib", type=int, default=1024, help="size of each large file (default: 1024)")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if results := config.stash.get(RESULTS, None):
        terminalreporter.section("NFSv4.1 over loopback TCP, warm cache, medians")
        for line in format_table(results):
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def results(pytestconfig: pytest.Config) -> Results:
    return pytestconfig.stash.setdefault(RESULTS, {})


@pytest.fixture(scope="session")
def work() -> Iterator[Path]:
    # Not tmp_path: pytest keeps those, and the image is large. /tmp may be memory; /var/tmp is a disk.
    with tempfile.TemporaryDirectory(prefix="fusionpy-bench-", dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def share(work: Path, pytestconfig: pytest.Config) -> Iterator[Share]:
    with private_namespace() as namespace:
        yield make_share(namespace, work, pytestconfig.getoption("file_mib") * MIB)


@pytest.fixture(scope="session")
def generator(share: Share, work: Path) -> Generator:
    return Generator(share, work)


@pytest.fixture(scope="session")
def server_named(share: Share, work: Path) -> Iterator[Callable[[str], Server]]:
    """Starts each server when it is first needed, and keeps it for the whole run."""
    with contextlib.ExitStack() as servers:
        yield functools.cache(lambda name: servers.enter_context(running_server(name, share, work)))
