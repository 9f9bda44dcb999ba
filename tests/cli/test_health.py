"""The health check, by command and over HTTP, on volumes that are well, full, broken and hung."""

import contextlib
import json
import os

import psutil
import pytest
from support.admin import Admin, eventually, get
from support.client import ops
from support.client.constants import MIB, Status
from support.disks import Disk, fill
from support.server import export
from support.volumes import frozen

pytestmark = pytest.mark.transports("tcp")


@pytest.fixture
def device(tmp_path):
    """It comes before `start_server` in a test's arguments, so that it outlasts the server."""
    with Disk(tmp_path / "disk") as device:
        for name in ("data", "models"):
            (device.path / name).mkdir()
        yield device


def states(admin, *options):
    outcome = admin.run("health", "--json", *options)
    result = json.loads(outcome.stdout)
    assert outcome.status == int(not result["healthy"])
    return result["healthy"], [check["state"] for check in result["servers"][0]["checks"]]


def threads_waiting_for_disk(server):
    count = 0
    for thread in psutil.Process(server.pid).threads():
        with contextlib.suppress(psutil.NoSuchProcess):
            count += psutil.Process(thread.id).status() == psutil.STATUS_DISK_SLEEP
    return count


def test_a_hung_volume_fails_alone_and_takes_one_thread(device, start_server, new_client, directory):
    disk = device.path
    server = start_server(disk / "data", directory, metrics={"port": 0})
    admin, client = Admin(server), new_client(server)
    address, before = admin.metrics_address, (disk / "data").stat()
    assert admin.text("health").endswith("Healthy.\n")
    assert get(address, "/health")[0] == 200
    assert (os.listdir(disk / "data"), (disk / "data").stat().st_ctime_ns) == ([], before.st_ctime_ns)
    file = client.create(client.handle(directory), "file")

    with frozen(disk):
        for _ in range(10):
            assert states(admin, "--timeout", 0.1)[1][0] == "hung"
        eventually(lambda: threads_waiting_for_disk(server) == 1)
        eventually(lambda: states(admin, "--timeout", 0.5) == (False, ["hung", "ok", "ok"]))
        assert f"{disk}/data: the volume has not answered for" in admin.run("health", "--timeout", 0.1).stdout
        client.on(file.handle, ops.write(0, b"text", file.stateid), ops.commit()).checked()
        assert admin.json("opens")["opens"][0]["path"] == f"{directory}/file"
        assert get(address, "/metrics")[0] == 200
    eventually(lambda: states(admin) == (True, ["ok"] * 3))

    server.exports[0] = export(disk / "models")
    server.reload()
    assert [check["path"] for check in admin.json("health")["checks"][:2]] == [f"{disk}/models", str(directory)]


def test_a_full_volume_is_healthy_and_a_dead_or_missing_one_is_not(device, start_server):
    disk = device.path
    server = start_server(disk / "data", export(disk / "models", read_only=True), metrics={"port": 0})
    admin = Admin(server)
    fill(disk / "filler")
    assert states(admin) == (True, ["full", "ok", "ok"])
    (disk / "filler").unlink()

    (disk / "data").rename(disk / "moved")
    (disk / "data").mkdir()
    assert f"{disk}/data: the path no longer leads to the directory that is served" in admin.run("health").stdout
    (disk / "moved").rename(disk / "data")

    device.cut_power()
    assert states(admin) == (False, ["failed", "failed", "ok"])
    status, body = get(admin.metrics_address, "/health")
    assert (status, json.loads(body)["checks"][0]["problem"]) == (503, "its XFS has shut down, and clients wait for it")
    assert (
        f'fusionpy_folder_healthy{{kind="export",path="{disk}/data"}} 0.0'
        in get(admin.metrics_address, "/metrics")[1].decode()
    )


def test_every_command_names_the_trouble_with_the_audit_logs_disk(device, start_server, new_client, directory):
    log, filler = device.path / "log", device.path / "filler"
    server = start_server(export(directory, audit="changes"), audit={"directory": str(log)}, metrics={"port": 0})
    admin, client = Admin(server), new_client(server)
    here, address = client.handle(directory), admin.metrics_address

    def expect(state, verdict, cause, remedy):
        eventually(lambda: [each["state"] for each in admin.json("status")["problems"]] == [state])
        is_healthy = verdict == "warning"
        assert states(admin, "--timeout", 3) == (is_healthy, ["ok", "ok", state])
        findings = json.loads(admin.run("doctor", "--json").stdout)["findings"]
        (finding,) = (each for each in findings if each["check"] == "server.audit")
        assert finding["verdict"] == verdict
        eventually(lambda: json.loads(get(address, "/health")[1])["checks"][2]["state"] == state)
        status, page = get(address, "/health")
        assert status == (200 if is_healthy else 503)
        for text in (admin.text("status"), admin.run("health", "--timeout", 1).stdout, str(finding), page.decode()):
            assert (str(log) in text, cause in text, remedy in text) == (True, True, True), text

    assert (states(admin), admin.json("status")["problems"]) == ((True, ["ok"] * 3), [])
    fill(filler, leaving=10 * MIB)
    expect("filling", "warning", "free, and when it is full, audited operations wait", "free space on its disk")
    assert f'fusionpy_folder_free_bytes{{kind="audit",path="{log}"}}' in get(address, "/metrics")[1].decode()

    fill(filler)
    for number in range(5000):
        if client.on(here, ops.create(f"{number:0200}")).status == Status.DELAY:
            break
    expect("full", "problem", "No space left on device; until it can be, audited operations wait", "free space on")
    filler.unlink()
    eventually(lambda: admin.json("status")["problems"] == [])

    with frozen(device.path):
        pending = client.send(client.prepare(ops.putfh(here), ops.create("held")))
        expect("hung", "problem", "no answer from the disk", "dmesg")
    pending.wait().checked()
    eventually(lambda: states(admin) == (True, ["ok"] * 3))

    device.cut_power()
    expect("failed", "problem", "Input/output error", "dmesg")
