"""What the server asks of libibverbs, and what it says when a provider does not fit or refuses."""

import json
import sys

import pytest
from support.guest.verbs_shim import PROVIDERS, calls_in, preloading

from guest.machine import ADDRESS, SECOND_DEVICE_ADDRESS

LOCAL_WRITE, RELAXED_ORDERING = 1, 1 << 20
PROTOCOL_THREAD = "protocol"
REFUSAL = "rxe1 refuses a queue pair (Bad address)"


def test_what_a_connection_asks_for(guest, new_server, mount):
    server = new_server(f"--bind={ADDRESS}", launcher=f"{preloading(guest)} exec")
    server.start()
    guest.run(f"echo text >{mount(server, 'rdma').path}/file")
    log = server.job.stderr
    trial, connection = calls_in(log, "create_qp")
    assert (trial.detail, connection.thread) == (connection.detail, PROTOCOL_THREAD)
    # The trial's receives, the buffers and the connection's receives.
    assert [call.detail for call in calls_in(log, "reg_mr")] == [LOCAL_WRITE | RELAXED_ORDERING] * 3
    askers = {call.thread for call in calls_in(log, "query_port")}
    assert askers
    assert PROTOCOL_THREAD not in askers


def test_a_device_that_refuses_queue_pairs_is_named_and_left_out(guest, new_server, mount):
    launcher = f"{preloading(guest)} REFUSING_DEVICE=rxe1 exec"
    server = new_server(f"--bind={SECOND_DEVICE_ADDRESS}", "--bind=::", "--allow=::/0", launcher=launcher)
    server.start()
    assert f"RDMA: off: {REFUSAL}\n  install a newer rdma-core" in server.report
    assert f"RDMA: listening on [::]:{server.ports['rdma']} (rxe0)\n" in server.report
    assert guest.receive_until(lambda: server.job.stderr.count(REFUSAL) == 2, 60)
    wait_for_looks(guest, server, 3)
    # It is logged once for each address. There was one trial on rxe0, and one on rxe1 with each size of inline data.
    assert (server.job.stderr.count(REFUSAL), len(calls_in(server.job.stderr, "create_qp"))) == (2, 5)


@pytest.mark.long
def test_doctor_tries_a_queue_pair_off_the_main_thread(guest):
    script = f"{preloading(guest)} REFUSING_DEVICE=rxe1 {sys.executable} -m fusionpy doctor --json"
    findings = json.loads(guest.run(script, check=False, timeout=300).stdout)["findings"]
    trials = {each["subject"]: each for each in findings if each["check"] == "rdma.queue_pair"}
    assert (trials["rxe0"]["verdict"], trials["rxe1"]["verdict"], trials["rxe1"]["text"]) == ("ok", "problem", REFUSAL)


@pytest.mark.long
def test_a_provider_that_does_not_fit_is_named_and_not_asked_again(guest, new_server):
    hide = f"""exec unshare --mount sh -ec 'mount -t tmpfs none {PROVIDERS}; {preloading(guest)} exec "$@"' sh"""
    server = new_server(f"--bind={ADDRESS}", launcher=hide)
    server.start()
    assert "RDMA: off: no provider of libibverbs fits the driver of rxe0, which has kernel ABI 2\n" in server.report
    assert "soft-RoCE" not in server.report
    # Twice by the start-up and twice by the keeper, which then looks once a second.
    assert guest.receive_until(lambda: len(calls_in(server.job.stderr, "get_device_list")) >= 4, 60)
    guest.run("sleep 4")
    assert len(calls_in(server.job.stderr, "get_device_list")) == 4


def wait_for_looks(guest, server, count):
    wanted = len(calls_in(server.job.stderr, "get_device_list")) + 2 * count
    assert guest.receive_until(lambda: len(calls_in(server.job.stderr, "get_device_list")) >= wanted, 60)
