"""The metrics, their HTTP server, and deploy/monitoring under a real Prometheus."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import urllib.parse
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.admin import Admin, eventually, fusionpy, get
from support.certificates import Authority
from support.client import ops
from support.client.constants import Stable, Status
from support.client.rpc import PATIENCE
from support.server import ServerProcess, export

from fusionpy.admin.web import MOST_CONNECTIONS
from guest import packages

pytestmark = pytest.mark.transports("tcp")

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "deploy" / "monitoring"


@pytest.fixture(scope="module")
def metered(exports, volume, new_directory, tmp_path_factory):
    work, served = tmp_path_factory.mktemp("metered"), [export(exports.main, audit="changes")]
    served.append(export(new_directory(volume), snapshots={"weekly": 1}))
    audit, tls = {"directory": str(work / "audit")}, Authority(work).settings()
    server = ServerProcess(work, served, metrics={"port": 0}, audit=audit, tls=tls)
    server.start()
    eventually(lambda: b"fusionpy_snapshot_timestamp_seconds{" in get(Admin(server).metrics_address, "/metrics")[1])
    yield server
    server.stop()


@pytest.fixture
def server(metered):
    yield metered
    metered.check_idle()


@pytest.fixture
def address(server):
    return Admin(server).metrics_address


@pytest.fixture(scope="module")
def programs():
    return packages.unpack("prometheus") / "usr" / "bin"


def scrape(address):
    status, body = get(address, "/metrics")
    assert status == 200
    families = text_string_to_metric_families(body.decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def fresh_scrape(address):
    """A page is kept for a second. The time that the health check took tells one from the next."""
    stale = scrape(address)
    return eventually(lambda: (samples := scrape(address)) != stale and samples)


def test_operations_bytes_errors_and_durations_are_exact(address, exports, client, new_client, here, file):
    over_rdma = new_client(over="soft")
    before = fresh_scrape(address)
    client.on(file, ops.write(0, bytes(100_000), stable=Stable.FILE_SYNC), ops.getattr("size")).checked()
    client.on(file, ops.getattr("size"), ops.read(0, 1000), ops.read(99_999, 1000)).checked()
    client.on(file, ops.read(0, 1 << 20)).checked()
    over_rdma.on(file, ops.read(0, 7)).checked()
    assert client.on(here, ops.lookup("missing")).status == Status.NOENT
    assert client.on(b"forged", ops.read(0, 1)).status == Status.BADHANDLE
    after = fresh_scrape(address)

    def growth(name, *labels):
        return after[f"fusionpy_{name}", *labels] - before.get((f"fusionpy_{name}", *labels), 0)

    path = str(exports.main)
    assert [growth("read_bytes_total", path, transport) for transport in ("tcp", "rdma")] == [101_001, 7]
    assert [growth("written_bytes_total", path, transport) for transport in ("tcp", "rdma")] == [100_000, 0]
    assert [growth("operations_total", name) for name in ("READ", "WRITE", "GETATTR")] == [4, 1, 2]
    assert [growth("errors_total", name) for name in ("NOENT", "BADHANDLE", "IO")] == [1, 1, 0]
    assert [growth("call_duration_seconds_count", name) for name in ("READ", "WRITE", "LOOKUP")] == [3, 1, 1]
    assert growth("call_duration_seconds_bucket", "30.0", "WRITE") == 1
    assert growth("call_duration_seconds_bucket", "2.5e-05", "WRITE") == 0
    assert 25e-6 < growth("call_duration_seconds_sum", "WRITE") < 30
    assert (after["fusionpy_clients", "active"], after["fusionpy_folder_healthy", "export", path]) == (2, 1)


def test_metrics_are_off_by_default_and_on_loopback_when_on(shared_server, metered):
    def listeners(server):
        sockets = psutil.Process(server.pid).net_connections()
        own = {address for addresses in server.addresses.values() for address in addresses}
        return {tuple(each.laddr) for each in sockets if each.status == "LISTEN"} - own

    if not shared_server.running:
        shared_server.start()
    assert listeners(shared_server) == set()
    assert [address for address, _ in listeners(metered)] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('bind = ["storage"]', "line 5: metrics.bind: 'storage' is not an IP address"),
        ("port = 70000", "line 5: metrics.port: expected a whole number"),
        ("prot = 1", "line 5: metrics.prot: unknown key; did you mean port?"),
    ],
)
def test_a_bad_setting_names_its_line(tmp_path, directory, table, cause):
    (tmp_path / "file.toml").write_text(f'[[export]]\npath = "{directory}"\n\n[metrics]\n{table}\n')
    assert cause in fusionpy("config", "check", tmp_path / "file.toml").stderr


def test_a_port_in_use_stops_the_start(address, tmp_path, directory, refusal):
    settings = f'port = 0\nrdma_port = 0\nstate_dir = "{tmp_path}/state"\nmetrics.port = {address[1]}\n'
    (tmp_path / "file.toml").write_text(f'{settings}[[export]]\npath = "{directory}"\n')
    cause = refusal("serve", "--config", tmp_path / "file.toml")
    assert cause.endswith("(metrics): Address already in use; choose another metrics.port")


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        (b"GET /metrics?name[]=up HTTP/1.0\n\n", b"HTTP/1.1 200 "),
        (b"GET /../etc/passwd HTTP/1.1\r\n\r\n", b"HTTP/1.1 404 "),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n", b"HTTP/1.1 501 "),
        (b"\x16\x03\x01\xff\n\n", b"HTTP/1.1 400 "),
        (b"GET /metrics HTTP/1.1\r\nLong: " + b"x" * 20_000 + b"\r\n\r\n", b""),
    ],
    ids=["plain", "elsewhere", "body", "noise", "long"],
)
def test_odd_requests(address, request_, answer):
    received = b""
    with socket.create_connection(address, PATIENCE) as connection, contextlib.suppress(ConnectionResetError):
        connection.sendall(request_)
        received = connection.recv(13, socket.MSG_WAITALL)
    assert received == answer


def test_idle_and_slow_connections_hold_up_neither_clients_nor_scrapers(server, address, client, here):
    def held():
        sockets = psutil.Process(server.pid).net_connections()
        return sum(each.laddr == address and each.status != "LISTEN" for each in sockets)

    with contextlib.ExitStack() as stack:
        for index in range(5 * MOST_CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(address, PATIENCE))
            connection.sendall([b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"][index % 3])
        client.close(client.create(here, "file"))
        assert get(address, "/metrics", "HEAD") == (200, b"")
        assert 0 < held() <= MOST_CONNECTIONS
    eventually(lambda: held() == 0)


def test_the_manual_lists_every_metric(address):
    served = set(re.findall(r"^# TYPE (fusionpy_\w+)", get(address, "/metrics")[1].decode(), re.MULTILINE))
    assert set(re.findall(r"`(fusionpy_\w+)`", (ROOT / "docs" / "monitoring.md").read_text())) == served


def test_promtool_accepts_the_metrics_the_example_and_the_rules(programs, address):
    for arguments, given in (
        (["check", "metrics"], get(address, "/metrics")[1]),
        (["check", "config", MONITORING / "prometheus.yml"], b""),
        (["test", "rules", Path(__file__).with_name("alerts_test.yml")], b""),
    ):
        result = subprocess.run([programs / "promtool", *arguments], input=given, capture_output=True)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def prometheus(programs, address, tmp_path):
    """Asks the API of one that runs the example, aimed at this server and hurried."""
    example = (MONITORING / "prometheus.yml").read_text()
    aimed, count = re.subn(r"targets: .*", 'targets: ["{}:{}"]'.format(*address), example)
    assert count == 1
    (tmp_path / "prometheus.yml").write_text(aimed.replace("15s", "2s"))
    shutil.copy(MONITORING / "alerts.yml", tmp_path)
    command = [programs / "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], cwd=tmp_path) as process:
        try:
            sockets = psutil.Process(process.pid).net_connections
            own = eventually(lambda: [tuple(each.laddr) for each in sockets() if each.status == "LISTEN"])[0]
            eventually(lambda: get(own, "/-/ready")[0] == 200)

            def ask(page, **arguments):
                answer = json.loads(get(own, f"/api/v1/{page}?{urllib.parse.urlencode(arguments)}")[1])
                assert answer["status"] == "success", (answer, arguments)
                return answer["data"]

            yield ask
        finally:
            process.kill()


def test_prometheus_scrapes_and_every_query_finds_its_metrics(prometheus, client, here, file):
    def result_of(query):
        return prometheus("query", query=query.replace("$instance", ".+").replace("$__rate_interval", "1m"))["result"]

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) > 20

    def has_seen_work():
        client.on(file, ops.read(0, 10), ops.write(0, b"text")).checked()
        client.on(here, ops.lookup("missing"))
        return result_of('rate(fusionpy_errors_total{status="NOENT"}[1m]) > 0')

    eventually(has_seen_work)
    assert [query for query in queries if not result_of(query)] == []

    def evaluated_rules():
        rules = prometheus("rules")["groups"][0]["rules"]
        return all(rule["health"] != "unknown" for rule in rules) and rules

    rules = eventually(evaluated_rules)
    assert {rule["health"] for rule in rules} == {"ok"}
    texts = [*queries, *(rule["query"] for rule in rules), dashboard["templating"]["list"][1]["query"]]
    selectors = set(re.findall(r"\b(?:fusionpy_\w+|process_\w+|up\b)(?:\{.*?\})?", " ".join(texts)))
    assert [selector for selector in selectors if not result_of(selector)] == []
