"""Fixtures for tests that need a real kernel. The tests run on the host and drive a shared guest."""

import contextlib
import re
import signal
from pathlib import Path

import pytest
from support.lab import host as lab_host
from support.suites import skipped_without

from guest import machine
from guest.image import prepare_image
from guest.mount import mount_export
from guest.packages import unpack
from guest.server import GuestServer


def pytest_collection_modifyitems(items):
    # Whichever test comes first also pays for fetching the kernel and booting it.
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def guest_image():
    with skipped_without("guest"):
        return prepare_image()


@pytest.fixture(scope="session")
def guest(guest_image):
    with machine.boot(guest_image) as booted:
        yield booted


@pytest.fixture(autouse=True)
def kernel_messages(request):
    """Puts what the guest's kernel printed into the report of a test that fails."""
    guest = request.getfixturevalue("guest") if "guest" in request.fixturenames else None
    yield
    if guest:
        print(guest.read_console(), end="")


@pytest.fixture(scope="session")
def shared_server(guest):
    addresses = [
        machine.ADDRESS,
        machine.IPV6_ADDRESS,
        machine.SECOND_DEVICE_ADDRESS,
        machine.ETHERNET_ADDRESS,
    ]
    return GuestServer(guest, *(f"--bind={address}" for address in addresses), standard_ports=True)


@pytest.fixture
def server(shared_server):
    """The running server that most tests share: default settings, on every address of the guest."""
    if not shared_server.running:
        shared_server.start()
    job, already_logged = shared_server.job, len(shared_server.job.stderr)
    yield shared_server
    log = job.stderr[already_logged:] + ("" if shared_server.job is job else shared_server.job.stderr)
    print(log, end="")
    assert "Traceback" not in log


@pytest.fixture
def new_server(guest):
    """Makes servers of the test's own, not yet started. Takes GuestServer's arguments after `guest`."""
    servers = []

    def make(*options, **settings):
        servers.append(GuestServer(guest, *options, **settings))
        return servers[-1]

    yield make
    for server in servers:
        if server.running:
            server.kill()
        print(server.job)


@pytest.fixture
def mount(guest, new_server):
    """`mount_export`, undone after the test. It names `new_server` so that those outlive their mounts."""
    earlier_jobs = set(guest.running)

    def release(server, mounted):
        # A failed test may leave files open, or the server stopped or dead.
        killed = []
        for job in list(guest.running.values()):
            if job.vital:
                job.signal(signal.SIGCONT)
            elif job.number not in earlier_jobs:
                job.signal(signal.SIGKILL)
                killed.append(job)
        if not server.running:
            server.start()
        guest.receive_until(lambda: all(job.status is not None for job in killed), 30)
        mounted.unmount()

    with contextlib.ExitStack() as cleanup:

        def make(server, *arguments, **settings):
            mounted = mount_export(server, *arguments, **settings)
            cleanup.callback(release, server, mounted)
            return mounted

        yield make


@pytest.fixture
def directory(server, request):
    """The name of an empty directory in the shared export, in which anyone may create."""
    name = re.sub(r"\W+", "-", request.node.name).strip("-")
    server.guest.run(f"mkdir -m 1777 {server.export}/{name}")
    return name


@pytest.fixture(scope="session")
def lab_packages(guest):
    with skipped_without("directory"):
        return unpack(*lab_host.PACKAGES)


@pytest.fixture
def lab(shared_lab, mount):
    """The module's `shared_lab`, for one test, with mounts that end with it."""
    with shared_lab.for_one_test(mount) as lab:
        yield lab
