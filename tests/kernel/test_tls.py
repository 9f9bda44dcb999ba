"""The Linux client with tlshd, against a server in the guest, which has the kernel's TLS, and one on the host."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
from support.certificates import Authority
from support.guest.clients import disconnect, wait_until
from support.guest.commands import Commands
from support.guest.host_server import HostServer, linked_to_host
from support.guest.tlshd import Tlshd, in_guest
from support.lab.host import HOST_ADDRESS
from support.server import export
from support.suites import skipped_without

from guest.machine import ADDRESS, TAP
from guest.shell import GuestError

# On a busy host tlshd can miss the kernel's deadline, and the client then tries again after ever longer pauses.
MOUNT_SECONDS = 240
# Past the client's cache.
ROUND_TRIP = """
head -c 3000001 /dev/urandom >/run/tls-sample
dd if=/run/tls-sample of={0}/sample bs=1M oflag=direct conv=fsync status=none
dd if={0}/sample bs=1M iflag=direct status=none | cmp - /run/tls-sample
"""


@pytest.fixture(scope="module")
def authority(guest):
    return Authority(guest.shared)


@pytest.fixture(scope="module")
def tlshd(guest):
    with skipped_without("tlshd"):
        daemon = Tlshd(guest)
    yield daemon
    daemon.stop()


@pytest.fixture
def on_host(guest, authority, tlshd, volume, new_directory, tmp_path):
    """With an export for each mode, of that name."""
    top, own = new_directory(volume), authority.issue("nas", HOST_ADDRESS)
    server = HostServer(guest, tmp_path, top, tls=authority.settings(own))
    server.exports = [export(top / mode, xprtsec=mode) for mode in ("none", "tls", "mtls")]
    for each in server.exports:
        (top / each["xprtsec"]).mkdir()
    tlshd.restart(authority, authority.issue("ws1"))
    with linked_to_host(guest):
        server.start()
        yield server
        print(server.log)
        server.stop()


@pytest.fixture
def mount_host(on_host, mount):
    def mount_host(name, mode=None):
        path = f"{on_host.export}/{name}"
        options = f"xprtsec={mode or name}"
        return mount(on_host, "tcp", address=HOST_ADDRESS, path=path, options=options, timeout=MOUNT_SECONDS).path

    return mount_host


@contextlib.contextmanager
def capturing(guest, path):
    command = ["nsenter", f"--net={guest.network}", "dumpcap", "-q", "-i", TAP, "-B", "32", "-w", "-"]
    with path.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE) as dumpcap:
        try:
            assert any(line.startswith(b"File:") for line in dumpcap.stderr), "dumpcap did not start"
            yield
        finally:
            dumpcap.terminate()


def test_a_capture_shows_nothing_though_the_machine_also_mounts_in_the_clear(guest, on_host, mount_host, tmp_path):
    """The plain mount comes first, and so would lend the others its connection if they were one client."""
    with capturing(guest, capture := tmp_path / "capture"):
        places = {mode: mount_host(mode) for mode in ("none", "tls", "mtls")}
        for mode in ("mtls", "tls", "none"):
            file = f"{places[mode]}/name-under-{mode}"
            script = f"echo data-under-{mode} >{file}; ls {places[mode]}; dd if={file} iflag=direct status=none"
            assert guest.run(script).stdout.split() == [f"name-under-{mode}", f"data-under-{mode}"]
        wait_until(lambda: b"data-under-none" in capture.read_bytes(), "the capture has the last write")
    seen = capture.read_bytes()
    assert [word in seen for word in (b"name-under-none", b"under-tls", b"under-mtls")] == [True, False, False]
    for name, mode in (("tls", "none"), ("mtls", "tls")):
        with pytest.raises(GuestError, match="No such file or directory"):
            mount_host(name, mode)
        on_host.wait_for_line(f"which requires {name}; mount with")


def test_mounts_carry_on_across_a_new_certificate_and_a_restart(guest, on_host, mount_host, authority):
    places = [mount_host(mode) for mode in ("tls", "mtls")]
    first, second = (f"{place}/held" for place in places)
    holder = guest.start(f"""
        exec 3<>{first} 4<>{second}; flock 3; flock 4; echo locked
        read; echo text >&3; echo text >&4; sync {first} {second}
    """)
    holder.wait_for_output("locked\n")
    work = "".join(map(ROUND_TRIP.format, places))
    renewed = authority.issue("renewed", HOST_ADDRESS)
    for key in ("certificate", "key"):
        shutil.copy(getattr(renewed, key), on_host.settings["tls"][key])
    assert on_host.reload()["settings"] == ["tls"]
    guest.run(work)
    assert on_host.log.count("has connected by") == len(places)
    on_host.restart()
    guest.run(work)
    holder.write("\n")
    holder.wait()
    assert "did not come back" not in on_host.log


def test_the_kernel_encrypts_for_a_server_that_also_serves_rdma(guest, new_server, mount, authority, tlshd):
    own = authority.issue("ws1")
    tlshd.restart(authority, own)
    table = "".join(
        f'{key} = "{in_guest(path)}"\n' for key, path in authority.settings(authority.issue("nas", ADDRESS)).items()
    )
    exports = '[[export]]\npath = "$export/open"\n[[export]]\npath = "$export/private"\nxprtsec = "mtls"\n'
    server = new_server(config=f'bind = ["{ADDRESS}"]\n[tls]\n{table}{exports}')
    guest.run(f"cd {server.export}; mkdir -m 1777 open private")
    server.start()
    assert f",xprtsec=mtls {ADDRESS}:{server.export}/private /mnt" in server.report
    assert server.report.count("/private /mnt") == 1
    fast = mount(server, "rdma", path=f"{server.export}/open")
    secure = mount(
        server, "tcp", path=f"{server.export}/private", options="xprtsec=mtls,noresvport", timeout=MOUNT_SECONDS
    )
    guest.run(ROUND_TRIP.format(fast.path) + ROUND_TRIP.format(secure.path))
    assert "by mtls, with TLS_AES_128_GCM_SHA256 in the kernel" in server.job.stderr


@pytest.mark.long
def test_a_lost_connection_is_made_again_with_the_new_certificates(guest, on_host, mount_host, authority, tlshd):
    place, successor = mount_host("mtls"), Authority(guest.shared, "Next CA")
    tlshd.restart(successor, own := successor.issue("ws1"))
    on_host.settings["tls"] = successor.settings(successor.issue("nas", HOST_ADDRESS))
    on_host.reload()
    on_host.wait_for_line("closed a connection of 10.0.0.2 with the certificate for CN=ws1")
    guest.run(ROUND_TRIP.format(place))
    assert f"(serial {own.serial} of CN=Next CA) has connected by mtls" in on_host.log
    disconnect(guest)
    guest.run(ROUND_TRIP.format(place))


@pytest.mark.long
@pytest.mark.parametrize(
    ("flaw", "logged"),
    [
        ("foreign", "with the certificate for CN=ws1 .*: unable to get local issuer certificate"),
        ("expired", "with the certificate for CN=ws1 .*: certificate has expired"),
        ("missing", "the TLS handshake of 10.0.0.2 failed"),
        ("foreign server", "the TLS handshake of 10.0.0.2 failed"),
        ("expired server", "the TLS handshake of 10.0.0.2 failed"),
        ("misnamed server", "the TLS handshake of 10.0.0.2 failed"),
    ],
)
def test_a_bad_certificate_is_refused(guest, on_host, mount_host, authority, tlshd, flaw, logged):
    issuer = Authority(guest.shared, "Other CA") if "foreign" in flaw else authority
    days = -1 if "expired" in flaw else 365
    if "server" in flaw:
        name = "10.0.0.9" if "misnamed" in flaw else HOST_ADDRESS
        on_host.settings["tls"] = authority.settings(issuer.issue("nas", name, days=days))
        on_host.reload()
    else:
        tlshd.restart(authority, None if flaw == "missing" else issuer.issue("ws1", days=days))
    with pytest.raises(GuestError, match=r"failed: (?s:.*)mount\.nfs: ") as failure:
        mount_host("mtls")
    print(failure.value)
    wait_until(lambda: re.search(logged, on_host.log), "the server has logged the cause", 10)


@pytest.mark.long
def test_doctor_examines_a_tls_mount(guest, mount_host):
    with contextlib.closing(Commands(guest)) as commands:
        for options in (("--mount", mount_host("mtls")), ("--tls", HOST_ADDRESS)):
            outcome = commands.run("doctor", "--json", *options)
            findings = [each for each in json.loads(outcome.stdout)["findings"] if each["check"].startswith("tls.")]
            assert (outcome.status, {each["verdict"] for each in findings}) == (0, {"ok"}), outcome
            assert {"tls.daemon", "tls.files", "tls.names", "tls.handshake"} <= {each["check"] for each in findings}
