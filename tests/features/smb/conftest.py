from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from support.lab.name_service import NameService
from support.server import ServerProcess
from support.smb import add_users, free_port, open_to_all


@pytest.fixture(scope="session")
def open_volume() -> Iterator[Path]:
    with open_to_all() as volume:
        yield volume


@pytest.fixture
def directory(open_volume: Path, new_directory: Callable[[Path], Path]) -> Path:
    return new_directory(open_volume)


@pytest.fixture
def start_smb(start_server: Callable[..., ServerProcess], name_service: NameService) -> Callable[..., ServerProcess]:
    """As `start_server`, with an SMB port of its own, and passwords for `users`. `SmbClient` talks to it."""

    def start(*exports: dict[str, Any], users: tuple[str, ...] = ("alice",), **settings: Any) -> ServerProcess:
        server = start_server(*exports, environment=name_service.environment, smb={"port": free_port()}, **settings)
        add_users(server, *users)
        return server

    return start
