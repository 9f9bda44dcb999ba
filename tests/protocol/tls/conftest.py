"""One server with TLS for each module, and its authority."""

from pathlib import Path
from typing import NamedTuple

import pytest
from support.certificates import Authority
from support.server import ServerProcess, export


class Roots(NamedTuple):
    """By what they require."""

    none: Path
    tls: Path
    mtls: Path
    # It requires tls, and lies in the first.
    nested: Path


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def modes(authority):
    """What to give `new_client` and `connect` as `tls`."""
    return {"none": None, "tls": authority.client(), "mtls": authority.client(authority.issue("ws1"))}


@pytest.fixture(scope="module")
def roots(exports, volume, new_directory):
    top = new_directory(volume)
    roots = Roots(top / "open", top / "private/tls", top / "private/mtls", top / "open/nested")
    for path in roots:
        path.mkdir(parents=True)
    return roots


@pytest.fixture(scope="module")
def shared_server(roots, authority, tmp_path_factory):
    served = [export(path, xprtsec=mode) for path, mode in zip(roots, ("none", "tls", "mtls", "tls"), strict=True)]
    server = ServerProcess(tmp_path_factory.mktemp("server"), served, tls=authority.settings())
    yield server
    server.stop()


@pytest.fixture
def client(new_client, modes):
    return new_client(tls=modes["tls"], backchannel=True)


@pytest.fixture
def directory(roots, new_directory):
    return new_directory(roots.tls)
