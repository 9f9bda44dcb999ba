"""The probe, the handshake, and what comes of each that goes wrong."""

import contextlib
import ssl

import pytest
from support.certificates import Authority
from support.client import ops
from support.client.rpc import Disconnected, Refusal, RpcError, make_call
from support.client.tcp import record
from support.client.tls import TlsStream, ask_for_tls, probe
from support.client.xdr import opaque, u32

pytestmark = pytest.mark.transports("tcp")

BAD_CREDENTIAL, BAD_VERIFIER = 1, 3
SERVER_ONLY, CLIENT, RPC_CLIENT = "1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2", "1.3.6.1.5.5.7.3.33"


def denial_of(connection, call):
    with pytest.raises(RpcError) as refused:
        connection.call(call)
    assert refused.value.refusal is Refusal.AUTH_ERROR
    return refused.value.details[0]


def rest_of(stream):
    """What the server sends until it hangs up."""
    received = b""
    with contextlib.suppress(Disconnected):
        while True:
            received += stream.read_some()
    return received


@pytest.mark.parametrize("mode", ["tls", "mtls"])
def test_the_terms_are_tls_1_3_and_sunrpc(server, modes, mode):
    with server.connect("tcp", tls=modes[mode]) as connection:
        connection.ping()
        session = connection.stream.session
        assert (session.version(), session.selected_alpn_protocol()) == ("TLSv1.3", "sunrpc")
        assert (session.cipher()[0], session.session.has_ticket) == ("TLS_AES_128_GCM_SHA256", False)


def test_a_client_need_not_name_its_protocol(server, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.path)
    with server.connect("tcp", tls=context) as connection:
        connection.ping()


def test_another_protocol_is_refused(server, authority):
    context = authority.client()
    context.set_alpn_protocols(["h2"])
    with pytest.raises(ssl.SSLError):
        server.connect("tcp", tls=context)
    server.wait_for_line("the TLS handshake of 127.0.0.1 failed: no application protocol")


def test_tls_1_2_is_refused(server, authority):
    context = authority.client()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        server.connect("tcp", tls=context)
    server.wait_for_line("failed: unsupported protocol; only TLS 1.3 is served")


def test_a_client_that_distrusts_the_server_is_logged(server, tmp_path):
    with pytest.raises(ssl.SSLCertVerificationError):
        server.connect("tcp", tls=Authority(tmp_path, "Other CA").client())
    server.wait_for_line("the TLS handshake of 127.0.0.1 failed: tlsv1 alert unknown ca")


@pytest.mark.parametrize(
    ("flaw", "alert", "cause"),
    [
        ("foreign", "UNKNOWN_CA", "unable to get local issuer certificate; have it signed by tls.authority"),
        ("forged", "UNKNOWN_CA|DECRYPT_ERROR", "certificate signature failure"),
        ("expired", "CERTIFICATE_EXPIRED", "certificate has expired; renew it"),
        ("purpose", "UNSUPPORTED_CERTIFICATE", "certificate purpose"),
    ],
)
def test_a_bad_certificate_is_refused_and_named(server, authority, tmp_path, flaw, alert, cause):
    issuer = {"foreign": Authority(tmp_path, "Other CA"), "forged": Authority(tmp_path)}.get(flaw, authority)
    own = issuer.issue(flaw, days=-1 if flaw == "expired" else 1, usages=[SERVER_ONLY if flaw == "purpose" else CLIENT])
    with server.connect("tcp", tls=authority.client(own)) as connection, pytest.raises(Disconnected, match=alert):
        connection.receive()
    server.wait_for_line(start := f"refused 127.0.0.1 with the certificate for CN={flaw} (serial {own.serial} of CN=")
    assert cause in server.log.partition(start)[2].partition("\n")[0]


def test_a_certificates_name_stays_text_in_the_log(server, authority):
    own = authority.issue("ws\n2\x1b[2J\u202e", days=-1)
    with server.connect("tcp", tls=authority.client(own)):
        server.wait_for_line(rf"for CN=ws\0A2\1B[2J\u202e (serial {own.serial} of CN=Lab CA)")


@pytest.mark.parametrize("usage", [CLIENT, RPC_CLIENT])
def test_a_certificate_from_an_intermediate_passes(new_client, authority, roots, tmp_path, usage):
    own = Authority(tmp_path, "Machines", authority).issue("ws2", usages=[usage])
    assert new_client(tls=authority.client(own)).handle(roots.mtls)


def test_a_malformed_probe_leaves_the_connection_in_the_clear(server):
    with server.connect("tcp") as connection:
        assert denial_of(connection, probe(procedure=1)) == BAD_CREDENTIAL
        assert denial_of(connection, probe(credential=u32(7) + opaque(b"body"))) == BAD_CREDENTIAL
        assert denial_of(connection, probe(verifier=u32(1, 0))) == BAD_VERIFIER
        assert denial_of(connection, probe(verifier=u32(0) + opaque(b"body"))) == BAD_VERIFIER
        connection.ping()


def test_a_second_probe_is_refused(server, modes):
    with server.connect("tcp", tls=modes["tls"]) as connection:
        assert denial_of(connection, probe()) == BAD_CREDENTIAL
        connection.ping()


def test_rdma_has_no_tls(server):
    with server.connect("soft") as connection:
        assert denial_of(connection, probe()) == BAD_CREDENTIAL
    server.wait_for_line("which asks for TLS; RDMA has none, so mount with proto=tcp")


def test_a_call_before_the_probe_cannot_run_on_under_tls(server, new_client, roots):
    plain, asking = new_client(), probe()
    request = plain.prepare(ops.putrootfh(), ops.secinfo_no_name())
    with server.holding_the_gil():
        pending = plain.send(request)
        assert denial_of(plain.connection, asking) == BAD_CREDENTIAL
    pending.wait().checked()


def test_a_call_behind_the_probe_gets_no_answer(server):
    with server.connect("tcp") as connection:
        connection.stream.send(record(probe().message) + record(make_call().message))
        assert rest_of(connection.stream) == b""
    server.wait_for_line("which asked for TLS and went on in the clear")


def test_a_call_in_place_of_the_handshake_gets_no_answer(server):
    with server.connect("tcp") as connection:
        ask_for_tls(connection)
        connection.send(call := make_call())
        assert u32(call.xid) not in rest_of(connection.stream)


def test_a_changed_byte_ends_the_connection(server, modes):
    with server.connect("tcp", tls=modes["tls"]) as connection:
        sealed = bytearray(connection.stream.sealed(record(make_call().message)))
        sealed[20] ^= 1
        connection.stream.wire.send(bytes(sealed))
        with pytest.raises(Disconnected, match="BAD_RECORD_MAC"):
            connection.receive()
    server.wait_for_line("closed a TLS connection of 127.0.0.1: decryption failed or bad record mac")


def test_stalled_handshakes_hold_up_no_one_and_end(server, new_client, modes):
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(server.connect("tcp")) for _ in range(30)]
        for number, connection in enumerate(stalled):
            ask_for_tls(connection)
            hello = TlsStream(connection.stream, modes["tls"]).hello()
            connection.stream.send(hello[: (0, 50, len(hello))[number % 3]])
        assert server.counters()["requests"] == 0
        served = new_client(tls=modes["mtls"])
        for connection in stalled:
            rest_of(connection.stream)
    server.wait_for_line("which asked for TLS and did not finish the handshake")
    served.connection.ping()


def test_a_client_may_change_its_keys_but_not_without_end(server, modes):
    with server.connect("tcp", tls=modes["tls"]) as connection:
        for _ in range(200):
            connection.stream.update_keys()
            connection.ping()
        for _ in range(200):
            connection.stream.update_keys()
        with pytest.raises(Disconnected):
            connection.ping()
    server.wait_for_line("closed a TLS connection of 127.0.0.1: too many records without data")


def test_a_hello_in_endless_fragments_is_refused(server, modes):
    with server.connect("tcp") as connection:
        ask_for_tls(connection)
        hello = TlsStream(connection.stream, modes["tls"]).hello()
        connection.stream.send(b"".join(hello[:3] + bytes([0, 1, byte]) for byte in hello[5:]))
        rest_of(connection.stream)
    server.wait_for_line("the TLS handshake of 127.0.0.1 failed: too many records without data")
