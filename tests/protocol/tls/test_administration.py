"""Certificates as they are replaced, revoked, shown and examined."""

import json
import re
import shutil
import time

import pytest
from click import ClickException
from support.admin import Admin, eventually, fusionpy, get
from support.audit import run_audit, wait_for_record
from support.certificates import Authority
from support.client import ops
from support.client.rpc import Disconnected, RpcError
from support.machines import Machine, judged
from support.server import export

from fusionpy.doctor import tls_client

pytestmark = pytest.mark.transports("tcp")


def serial_shown(server, context):
    with server.connect("tcp", tls=context) as connection:
        return connection.stream.session.getpeercert()["serialNumber"]


def findings_of(*arguments):
    findings = json.loads(fusionpy("doctor", "--json", *arguments).stdout)["findings"]
    return {each["check"]: f"{each['verdict']}: {each['text']}" for each in findings if each["check"].startswith("tls")}


def test_a_reload_takes_up_a_renewed_certificate_and_drops_no_one(
    start_server, new_client, authority, modes, directory
):
    old, new = (authority.issue("nas", "127.0.0.1", days=days) for days in (3, 90))
    server = start_server(export(directory, xprtsec="mtls"), tls=authority.settings(old), metrics={"port": 0})
    client, admin = new_client(server, tls=modes["mtls"]), Admin(server)
    opened = client.create(client.handle(directory), "file")

    def days_left():
        metrics = get(admin.metrics_address, "/metrics")[1].decode()
        return round(
            (float(re.findall(r'expiry_timestamp_seconds{file="certificate"} (.+)', metrics)[0]) - time.time()) / 86400
        )

    server.wait_for_line(f"tls.certificate: {old.certificate} expires on")
    assert (days_left(), server.reload()["settings"]) == (3, [])

    shutil.copy(new.certificate, old.certificate)
    with pytest.raises(ClickException, match=r"tls\.key: .* is not the key of the certificate for CN=nas"):
        server.reload()
    assert serial_shown(server, modes["tls"]) == old.serial

    shutil.copy(new.key, old.key)
    assert findings_of("--state-dir", admin.state_dir)["tls.files"].startswith("warning: the files have changed")
    assert server.reload()["settings"] == ["tls"]
    assert serial_shown(server, modes["tls"]) == new.serial
    eventually(lambda: days_left() == 90)
    client.on(opened.handle, ops.write(0, b"on the old connection", opened.stateid)).checked()


def test_a_reload_turns_tls_on_and_then_mtls(start_server, authority, modes, directory):
    server = start_server(directory)
    with pytest.raises(RpcError):
        server.connect("tcp", tls=modes["tls"])
    server.wait_for_line("refused 127.0.0.1, which asks for TLS; add a [tls] table, and reload")
    settings = authority.settings()
    server.settings["tls"] = {key: settings[key] for key in ("certificate", "key")}
    server.reload()
    with server.connect("tcp", tls=modes["mtls"]) as connection, pytest.raises(Disconnected):
        connection.ping()
    server.wait_for_line("set tls.authority, or mount with xprtsec=tls")
    server.settings["tls"] = settings
    server.reload()
    with server.connect("tcp", tls=modes["mtls"]) as connection:
        connection.ping()


def test_a_revoked_certificate_loses_its_connection_at_the_reload(start_server, directory, tmp_path):
    authority = Authority(tmp_path)
    stolen, other = authority.issue("stolen"), authority.issue("other")
    server = start_server(directory, tls=authority.settings())
    with (
        server.connect("tcp", tls=authority.client(stolen)) as lost,
        server.connect("tcp", tls=authority.client(other)) as kept,
    ):
        lost.ping()
        authority.path.write_bytes(authority.pem + authority.revocations(stolen))
        server.reload()
        with pytest.raises(Disconnected):
            lost.receive()
        kept.ping()
    server.wait_for_line(f"closed a connection of 127.0.0.1 with the certificate for CN=stolen (serial {stolen.serial}")
    with server.connect("tcp", tls=authority.client(stolen)) as again, pytest.raises(Disconnected, match="REVOKED"):
        again.receive()


def test_clients_and_the_audit_log_show_the_certificate(
    start_server, new_client, authority, modes, directory, tmp_path
):
    log, own = tmp_path / "audit", authority.issue("ws7")
    server = start_server(export(directory, audit="all"), tls=authority.settings(), audit={"directory": str(log)})
    for mode, context in (modes | {"mtls": authority.client(own)}).items():
        client = new_client(server, tls=context, establish=False)
        client.owner = b"Linux NFSv4.2 ws7"
        opened = client.establish().create(client.handle(directory), mode)
        client.on(opened.handle, ops.write(0, b"text", opened.stateid)).checked()
        client.close(opened)

    shown = {"certificate": "CN=ws7", "certificate_issuer": "CN=Lab CA", "certificate_serial": own.serial}
    for event in ("create", "close"):
        wait_for_record(log, event=event, path=directory / "mtls", xprtsec="mtls", client_host="ws7", **shown)
        wait_for_record(log, event=event, path=directory / "tls", xprtsec="tls", certificate=None)
        wait_for_record(log, event=event, path=directory / "none", xprtsec=None, certificate=None)
    assert run_audit(log, "--verify").returncode == 0

    rows = Admin(server).json("clients")["clients"]
    identity = {"subject": "CN=ws7", "issuer": "CN=Lab CA", "serial": own.serial}
    assert {row["xprtsec"]: row["certificates"] for row in rows} == {"none": [], "tls": [], "mtls": [identity]}
    assert re.search(r" sys,mtls .* ws7 +CN=ws7$", Admin(server).text("clients"), re.MULTILINE)


@pytest.mark.parametrize(
    ("flaw", "check", "start"),
    [
        (None, "tls.handshake", "ok: the server answers under TLS"),
        ("name", "tls.names", "problem: the server's certificate is refused"),
        ("truststore", "tls.chain", "problem: the server's certificate is refused"),
        ("foreign", "tls.handshake", "problem: port"),
        ("expired", "tls.expiry", "problem:"),
        ("key", "tls.files", "problem: x509.private_key:"),
        ("daemon", "tls.daemon", "problem: tlshd is not running"),
    ],
)
def test_doctor_tries_the_server_on_tlshds_settings(server, authority, tmp_path, flaw, check, start):
    machine, foreign = Machine(tmp_path / "root"), Authority(tmp_path, "Other CA")
    own = (foreign if flaw == "foreign" else authority).issue("ws1", days=-1 if flaw == "expired" else 365)
    machine.write("proc/77", {"comm": "bash" if flaw == "daemon" else "tlshd"})
    settings = f"""[authenticate.client]
x509.truststore= {(foreign if flaw == "truststore" else authority).path}
x509.certificate= {own.certificate}
x509.private_key= {(authority.issue("other") if flaw == "key" else own).key}"""
    machine.write("etc", {"tlshd.conf": settings})
    # Another spelling of the server's address, which no certificate has.
    name = "::ffff:127.0.0.1" if flaw == "name" else "127.0.0.1"
    lines = judged(tls_client.examine(machine, name, server.addresses["tcp"][0][1]))
    assert lines[check].startswith(start), lines
    assert all(line.startswith("ok") for line in lines.values()) == (flaw is None)
