"""`pip install` from the checkout, an sdist, a wheel and a git URL gives a server that works outside the checkout.

The environments lack the system's packages, so these servers also run without pyverbs.
"""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest
from support import pages
from support.client import ops
from support.client.nfs import Client
from support.client.tcp import TcpConnection
from support.private_host import PrivateHost

from guest import CHECKOUT

# Neither the checkout nor its build tools may stand in for something that the package forgot.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
ENVIRONMENT["PATH"] = "/usr/sbin:/usr/bin:/sbin:/bin"
ENVIRONMENT.pop("PIP_NO_CACHE_DIR", None)
# Quicker, and enough to show which files arrive.
UNOPTIMISED = "--config-settings=setup-args=-Doptimization=0"
OPTIONS = ("--port=0", "--rdma-port=0", "--no-root-squash")

pytestmark = pytest.mark.timeout(900)


def run(*command, cwd="/"):
    # Compiling must not starve the guest, whose tests run meanwhile.
    result = subprocess.run(["nice", "-n19", *command], cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def install(directory, *arguments):
    venv.create(directory, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", *arguments)
    return directory / "bin/fusionpy"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("packaging")


@pytest.fixture(scope="module")
def repository(work):
    """The working tree as a commit, since git URLs and meson's sdists leave out uncommitted changes."""
    directory = work / "repository"
    run("git", "init", directory)
    git = ["git", "--git-dir", directory / ".git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run(*git, "--work-tree", CHECKOUT, "add", "--all", cwd=CHECKOUT)
    run(*git, "-c", "commit.gpgsign=false", "commit", "--no-verify", "--message", "Snapshot", cwd=directory)
    run(*git, "reset", "--hard", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def sdist(work, repository):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", work / "dist", repository)
    (archive,) = (work / "dist").iterdir()
    return install(work / "from-sdist", "--cache-dir", work / "cache", archive)


@pytest.fixture(scope="module")
def wheel(work, sdist):
    """Takes the wheel that pip built from the sdist, which saves compiling again."""
    (built,) = (work / "cache").rglob("fusionpy-*.whl")
    return install(work / "from-wheel", built)


@pytest.fixture(scope="module")
def git_url(work, repository):
    return install(work / "from-git", UNOPTIMISED, f"git+{repository.as_uri()}")


def check_serves(server, directory):
    """`server` is a process that has been told to serve `directory` on loopback."""
    try:
        report = ""
        while (line := server.stdout.readline()) != "Ready.\n":
            assert line, f"the server exited after printing:\n{report}"
            report += line
        port = int(re.search(r"TCP: listening on 127\.0\.0\.1:(\d+)", report)[1])
        client = Client(lambda **options: TcpConnection(("127.0.0.1", port), is_privileged=True, **options)).establish()
        assert client.on(client.handle(directory / "file"), ops.read(0, 100)).value.data == b"installed"
        client.disconnect()
        (process,) = psutil.Process(server.pid).children() or [psutil.Process(server.pid)]
        assert f"{CHECKOUT}/fusionpy/" not in Path(f"/proc/{process.pid}/maps").read_text()
        process.terminate()
        assert server.wait(30) == 0
    finally:
        server.kill()


@pytest.fixture
def directory(volume, new_directory):
    directory = new_directory(volume)
    (directory / "file").write_bytes(b"installed")
    return directory


def test_readmes_pip_install_serves_a_file(volume, new_directory, directory):
    """In a private view of the checkout, pip can take what is compiled already."""
    host = PrivateHost(new_directory(volume))
    (install,) = pages.commands("README.md", "python3 -m venv")
    # Another version of Ninja would discard the record of that.
    host.run(install, PIP_CONFIG_SETTINGS="build-dir=build", NINJA=str(CHECKOUT / ".venv/bin/ninja"))
    serve = f"cd /; exec ~/fusionpy-env/bin/fusionpy serve {directory} {' '.join(OPTIONS)}"
    with host.start(serve, prepare=f"mkdir -p root{directory}; mount --bind {directory} root{directory}") as server:
        check_serves(server, directory)


@pytest.mark.long
@pytest.mark.parametrize("source", ["sdist", "wheel", "git_url"])
def test_installed_command_serves_a_file(request, source, directory, tmp_path):
    command = [request.getfixturevalue(source), "serve", directory, "--state-dir", tmp_path / "state", *OPTIONS]
    with subprocess.Popen(command, cwd="/", env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
        check_serves(server, directory)
