"""Nothing of an export that requires TLS is served in the clear, nor of one that requires mTLS to a stranger."""

import pytest
from support import replays
from support.admin import Admin, eventually, explained
from support.attempts import SECRET, Place, fileless_attempts, snapshot
from support.client import ops
from support.client.constants import Channel, Op, Status
from support.client.delegations import delegate, give_back, has_no_callback
from support.client.gss import log_in
from support.client.rpc import ALICE
from support.client.tls import start_tls
from support.server import export

pytestmark = pytest.mark.transports("tcp")

HIDDEN = {Status.STALE, Status.NOENT}
# What the export requires, and what the intruder has.
WEAKER = [("tls", "none"), ("tls", "rdma"), ("nested", "none"), ("mtls", "none"), ("mtls", "rdma"), ("mtls", "tls")]


def names_in(client, path):
    return [entry.name for entry in client.entries(client.handle(path))]


def way_of(modes, mode):
    return {"over": "soft"} if mode == "rdma" else {"tls": modes[mode]}


@pytest.mark.parametrize(("required", "mode"), WEAKER)
def test_an_intruder_with_alices_handles_gets_nothing(new_client, new_directory, modes, roots, required, mode):
    alice = new_client(user=ALICE, tls=modes["mtls" if required == "mtls" else "tls"], backchannel=True)
    place = Place(alice, new_directory(getattr(roots, required)) / "place", is_sticky=True, is_delegated=True)
    before = snapshot(place.path)
    intruder = new_client(user=ALICE, **way_of(modes, mode))
    for _, operations in place.attempts():
        assert intruder.compound(*operations).status in HIDDEN, operations
    assert snapshot(place.path) == before
    assert has_no_callback(alice)


@pytest.mark.parametrize(("own", "mode"), [*(pair for pair in WEAKER if pair[0] != "nested"), ("none", "tls")])
def test_a_connection_of_another_kind_cannot_use_the_session(
    server, new_client, new_directory, modes, roots, own, mode
):
    """Nor can one with TLS use a session that was made in the clear, whose callbacks would go in the clear."""
    alice = new_client(user=ALICE, tls=modes[own], backchannel=True)
    place = Place(alice, new_directory(getattr(roots, own)) / "place", is_sticky=True, is_delegated=True)
    cached = alice.prepare(*place.on("file", ops.read(0, 10)), cache=True)
    assert alice.call(cached).value.data == SECRET
    with server.connect("soft") if mode == "rdma" else server.connect("tcp", tls=modes[mode]) as connection:

        def ending(*operations):
            return alice.call(alice.request(*operations), connection).status

        assert ending(*cached.operations) == Status.BADSESSION
        assert ending(alice.sequence(), *place.on("file", ops.read(0, 10))) == Status.BADSESSION
        for operation, _ in fileless_attempts(place):
            assert ending(alice.sequence(), operation) == Status.BADSESSION
        for direction in (Channel.FORE, Channel.BACK):
            assert ending(ops.bind_conn_to_session(alice.session.id, direction)) == Status.BADSESSION
        assert ending(ops.destroy_session(alice.session.id)) == Status.BADSESSION
        assert ending(ops.destroy_clientid(alice.clientid)) == Status.STALE_CLIENTID
        for number in (alice.exchange.sequence, alice.exchange.sequence + 1):
            assert ending(ops.create_session(alice.clientid, number)) == Status.STALE_CLIENTID
        # This connection would fail at a callback.
        writer = new_client(tls=modes[own])
        writing = writer.send(writer.prepare(*place.on("file", ops.write(0, b"new"))))
        give_back(alice, place.handles["file"], place.delegation)
        writing.wait()
        connection.ping()


def test_a_second_tls_connection_shares_the_session_and_its_cached_replies(client, file):
    cached = client.prepare(ops.putfh(file), ops.read(0, 10), cache=True)
    client.call(cached)
    assert client.call(cached, client.connect()).value.data == b"0123456789"


def test_a_connection_that_takes_up_tls_leaves_its_session_behind(new_client, modes, roots):
    plain = new_client()
    start_tls(plain.connection, modes["tls"])
    assert plain.compound(ops.putrootfh()).status == Status.BADSESSION


@pytest.mark.parametrize("claimed", [b"", b"tls:"])
def test_a_clients_name_in_the_clear_is_another_clients(client, new_client, file, claimed):
    stateid, twin = delegate(client, file), new_client(establish=False)
    twin.owner = claimed + client.owner
    assert twin.establish().clientid != client.clientid
    assert client.run(ops.test_stateid([stateid])) == [Status.OK]


def test_each_connection_sees_only_the_names_that_it_may_use(server, new_client, modes, roots):
    plain, anonymous, known = (new_client(tls=modes[mode]) for mode in modes)
    top = roots.none.parent
    assert (names_in(plain, top), names_in(plain, roots.none).count(b"nested")) == ([b"open"], 0)
    assert (names_in(anonymous, top / "private"), names_in(anonymous, roots.none).count(b"nested")) == ([b"tls"], 1)
    assert sorted(names_in(known, top / "private")) == [b"mtls", b"tls"]
    for path, name in ((top, "private"), (roots.none, "nested")):
        for operation in (ops.lookup(name), ops.secinfo(name)):
            assert plain.on(plain.handle(path), operation).status == Status.NOENT
    assert plain.on(known.handle(top / "private"), ops.readdir()).status == Status.STALE
    assert anonymous.on(anonymous.handle(top / "private"), ops.lookup("mtls")).status == Status.NOENT
    server.wait_for_line(f"on {roots.nested}, which requires tls; mount with proto=tcp,xprtsec=tls")
    server.wait_for_line(f"on {roots.mtls}, which requires mtls; mount with proto=tcp,xprtsec=mtls")


def test_after_a_crash_a_change_is_answered_again_only_under_tls(start_server, new_client, authority, modes, directory):
    """The export takes any connection, so only the call's own protection is at stake."""
    server = start_server(directory, tls=authority.settings())
    client = new_client(server, tls=modes["mtls"])
    request = replays.prepare(client, replays.furnish(directory / "place"), "mkdir")
    first = client.call(request).checked()
    server.kill()
    server.start()
    for mode in ("none", "tls"):
        with server.connect("tcp", tls=modes[mode]) as connection:
            assert [result[:2] for result in client.call(request, connection).results] == [
                (Op.SEQUENCE, Status.BADSESSION)
            ]
    client.reconnect()
    assert replays.lasting_part(client.call(request)) == replays.lasting_part(first)


def test_only_under_tls_can_its_state_be_reclaimed(start_server, new_client, authority, modes, directory):
    server = start_server(directory, tls=authority.settings())
    client = new_client(server, tls=modes["tls"])
    opened = client.create(client.handle(directory), "file")
    server.restart()
    twin = new_client(server, establish=False)
    twin.owner, twin.verifier = client.owner, client.verifier
    reclaim = ops.open(claim=ops.claim_previous())
    assert twin.establish(reclaim_complete=False).on(opened.handle, reclaim).status == Status.NO_GRACE
    client.come_back().on(opened.handle, reclaim).checked()


def test_inherited_rules_do_not_undo_an_exports_requirement(start_server, new_client, authority, modes, roots):
    inner = export(roots.nested, xprtsec="tls", inherit_rules=True, client=[{"networks": ["127.0.9.0/24"]}])
    server = start_server(roots.none, inner, tls=authority.settings())
    handle = new_client(server, tls=modes["tls"]).handle(roots.nested)
    assert new_client(server).on(handle, ops.readdir()).status == Status.STALE


@pytest.fixture
def ruled(start_server, authority, roots):
    """Ports count here. One network needs mTLS, and another nothing."""
    rules = [{"networks": ["127.0.1.0/24"], "xprtsec": "mtls"}, {"networks": ["127.0.0.0/24"]}]
    served = [export(roots.mtls, privileged_port=True, client=rules), export(roots.none, privileged_port=True)]
    return start_server(*served, tls=authority.settings())


def test_a_certificate_stands_in_for_the_port_only_where_a_rule_asks_for_one(ruled, new_client, modes, roots):
    def ending(path, mode, source):
        client = new_client(ruled, tls=modes[mode], source=source)
        return client.compound(ops.putrootfh(), *map(ops.lookup, path.parts[1:])).status

    assert ending(roots.mtls, "mtls", "127.0.1.1") == Status.OK
    assert ending(roots.mtls, "tls", "127.0.1.1") == Status.NOENT
    assert ending(roots.mtls, "mtls", "127.0.0.1") == Status.PERM
    assert ending(roots.none, "mtls", "127.0.1.1") == Status.PERM

    def verdict(*options):
        return explained(ruled, roots.mtls, "--client=127.0.1.1", *options).splitlines()[-1]

    assert "denied: the rule needs a TCP mount with xprtsec=mtls" in verdict("--xprtsec=tls")
    assert "allowed" in verdict("--xprtsec=mtls", "--unprivileged-port")
    admitted = Admin(ruled).json("status")["exports"]
    (entries,) = [each["access"] for each in admitted if each["path"] == str(roots.mtls)]
    assert {entry["networks"][0]: entry["xprtsec"] for entry in entries} == {
        "127.0.1.0/24": "mtls",
        "127.0.0.0/24": "none",
    }


def test_one_network_may_have_krb5p_in_the_clear_or_sys_with_mtls(
    start_server, new_client, authority, modes, directory, kdc, name_service
):
    rules = [{"security": ["krb5p"]}, {"security": ["sys"], "xprtsec": "mtls"}]
    served = export(directory, client=[{"networks": ["*"], **rule} for rule in rules])
    server = start_server(served, tls=authority.settings(), kerberos=kdc.settings, environment=name_service.environment)
    plain, known = new_client(server), new_client(server, tls=modes["mtls"])
    handle, ticket = known.handle(directory), log_in(kdc, "alice", "krb5p")
    assert plain.on(handle, ops.readdir()).status == Status.WRONGSEC
    server.wait_for_line(f"on {directory}, which requires mtls")
    for client in (plain, known):
        client.on(handle, ops.readdir(), user=ticket).checked()


def test_a_reload_that_requires_tls_takes_away_what_is_held_in_the_clear(
    start_server, new_client, authority, modes, roots, directory
):
    server = start_server(directory, roots.none, tls=authority.settings())
    plain, secure = new_client(server), new_client(server, tls=modes["tls"])
    lost, kept = (each.create(each.handle(directory), name) for each, name in ((plain, "lost"), (secure, "kept")))
    cached = plain.prepare(ops.putfh(lost.handle), ops.read(0, 1, lost.stateid), cache=True)
    plain.call(cached).checked()
    server.exports[0] = export(directory, xprtsec="tls")
    server.reload()
    assert plain.call(cached).status == Status.SEQ_FALSE_RETRY
    assert plain.on(lost.handle, ops.read(0, 1, lost.stateid)).status == Status.STALE
    eventually(lambda: plain.run(ops.test_stateid([lost.stateid])) == [Status.ADMIN_REVOKED])
    secure.on(kept.handle, ops.write(0, b"still open", kept.stateid)).checked()
