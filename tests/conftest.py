"""Fixtures for tests that talk to a real server with the test client.

Most tests share one server and work in a directory of their own. After each test its clients sign off,
and the server must then hold no connection, request, buffer, session, stateid, file or descriptor.
"""

import functools
import os
import signal
import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.sanitizers", "support.suites"]

from support import sanitizers  # noqa: E402
from support.builds import BUILDS  # noqa: E402
from support.client.nfs import Client  # noqa: E402
from support.client.rpc import ROOT, User  # noqa: E402
from support.lab.kdc import Kdc  # noqa: E402
from support.lab.name_service import NameService  # noqa: E402
from support.server import ServerProcess, export  # noqa: E402
from support.volumes import loop_volume, mounted  # noqa: E402

# A shell's background job inherits an ignored SIGINT, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--volume", type=Path, help="an empty directory on a scratch XFS, which tests may freeze")
    parser.addoption("--build", choices=BUILDS, default="ordinary", help="of the protocol tests' servers")


class Exports(NamedTuple):
    """The shared server's exports, all on one volume."""

    main: Path
    squashed: Path
    read_only: Path


@pytest.fixture(scope="session")
def is_long_run(pytestconfig: pytest.Config) -> bool:
    return pytestconfig.getoption("long")


@pytest.fixture(scope="session")
def volume(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    if given := pytestconfig.getoption("volume"):
        yield given
    else:
        with loop_volume(tmp_path_factory.mktemp("volume")) as mount_point:
            yield mount_point


@pytest.fixture(scope="session")
def exports(volume: Path) -> Exports:
    exports = Exports(volume / "main", volume / "more" / "squashed", volume / "more" / "read-only")
    for path in exports:
        path.mkdir(parents=True)
    return exports


@pytest.fixture(scope="session")
def new_directory() -> Callable[[Path], Path]:
    """Makes a directory that anyone may write to."""

    def make(parent: Path) -> Path:
        directory = Path(tempfile.mkdtemp(dir=parent))
        directory.chmod(0o777)
        return directory

    return make


@pytest.fixture(scope="session")
def listen_settings(pytestconfig: pytest.Config) -> dict[str, Any]:
    address = pytestconfig.getoption("verbs")
    return {"bind": [address], "require_rdma": True} if address else {}


@pytest.fixture(scope="session")
def shared_server(
    exports: Exports, listen_settings: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[ServerProcess]:
    settings = [
        export(exports.main),
        export(exports.squashed, root_squash=True),
        export(exports.read_only, read_only=True),
    ]
    # Tests state the modes they expect of the files that they make.
    umask = os.umask(0o022)
    server = ServerProcess(tmp_path_factory.mktemp("server"), settings, **listen_settings)
    yield server
    os.umask(umask)
    server.stop()


@pytest.fixture
def server(shared_server: ServerProcess) -> Iterator[ServerProcess]:
    if shared_server.running and shared_server.build != sanitizers.current_build:
        shared_server.stop()
    if not shared_server.running:
        shared_server.start()
    yield shared_server
    try:
        shared_server.check_idle()
    except BaseException:
        # A fresh server keeps one test's leak from failing all that follow.
        shared_server.kill()
        raise


@pytest.fixture
def start_server(
    listen_settings: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., ServerProcess]]:
    """Starts a server for this test alone, from exports (paths or `export(...)`) and settings."""

    def finish(server: ServerProcess) -> None:
        try:
            if server.running:
                server.check_idle()
        finally:
            server.stop()

    with ExitStack() as stack:

        def start(*exports: Path | dict[str, Any], **settings: Any) -> ServerProcess:
            described = [export(item) if isinstance(item, Path) else item for item in exports]
            server = ServerProcess(tmp_path_factory.mktemp("server"), described, **listen_settings | settings)
            stack.callback(finish, server)
            server.start()
            return server

        yield start


@pytest.fixture
def attach() -> Iterator[Callable[..., Path]]:
    """Runs `mount` with these arguments, having made the last as a directory if need be."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(mounted(*arguments))


@pytest.fixture
def name_service(tmp_path_factory: pytest.TempPathFactory) -> NameService:
    """Users and groups for `start_server(..., environment=name_service.environment)`."""
    return NameService(tmp_path_factory.mktemp("names"))


@pytest.fixture
def new_client(server: ServerProcess, start_server: object, transport: str) -> Iterator[Callable[..., Client]]:
    """Makes clients of the shared server or of `to`. Further options go to `Client.establish`.

    It depends on `start_server` so that clients leave before their servers stop.
    """

    def finish(client: Client, target: ServerProcess, way: dict[str, Any]) -> None:
        try:
            if target.running:
                with target.connect("tcp", **way) as connection:
                    client.leave(connection)
        finally:
            client.disconnect()

    with ExitStack() as stack:

        def make(
            to: ServerProcess = server,
            user: User = ROOT,
            minor_version: int = 2,
            over: str = transport,
            establish: bool = True,
            source: str | None = None,
            tls: ssl.SSLContext | None = None,
            **options: Any,
        ) -> Client:
            origin = {"source": source} if source else {}
            client = Client(functools.partial(to.connect, over, tls=tls, **origin), user, minor_version)
            # Under TLS it is another client, whose certificate may count only from its own address.
            stack.callback(finish, client, to, {"tls": tls, **origin} if tls else {})
            return client.establish(**options) if establish else client

        yield make


@pytest.fixture(scope="session")
def kdc(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kdc]:
    """The realm of this process, and of the servers that it starts from now on."""
    with pytest.MonkeyPatch.context() as patch, Kdc(tmp_path_factory.mktemp("kdc")) as kdc:
        patch.setenv("KRB5_CONFIG", str(kdc.config))
        yield kdc


@pytest.fixture
def client(new_client: Callable[..., Client]) -> Client:
    return new_client()


@pytest.fixture
def other(new_client: Callable[..., Client]) -> Client:
    """A second, independent client."""
    return new_client()


@pytest.fixture
def directory(exports: Exports, new_directory: Callable[[Path], Path]) -> Path:
    """This test's directory in the main export."""
    return new_directory(exports.main)


@pytest.fixture
def here(client: Client, directory: Path) -> bytes:
    """The handle of `directory`."""
    return client.handle(directory)


@pytest.fixture
def file(client: Client, directory: Path, here: bytes) -> bytes:
    """The handle of "file" in `directory`: root's, mode 0644, holding b"0123456789"."""
    (directory / "file").write_bytes(b"0123456789")
    return client.lookup(here, "file")
