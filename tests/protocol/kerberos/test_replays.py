"""After a crash, a change is replayed only to the principal that made it, under the same protection."""

import pytest
from support.client import ops
from support.client.constants import Op, Status
from support.client.rpc import ALICE
from support.client.xdr import bitmap, u32
from support.replays import lasting_part

pytestmark = pytest.mark.transports("tcp")


def test_a_replay_needs_the_same_principal_and_flavour(
    start_server, new_client, kdc, accounts, directory, machine, alice, bob, flavor
):
    server = start_server(directory, environment=accounts.environment, kerberos=kdc.settings)
    client = new_client(server, machine, establish=False)
    client.protection = u32(1) + bitmap([Op.BIND_CONN_TO_SESSION, Op.DESTROY_SESSION]) + bitmap([Op.CLOSE])
    here = client.establish().handle(directory)
    call = (client.sequence(cache=True), ops.putfh(here), ops.open("new", how=ops.guarded(mode=0o600)), ops.getfh())
    first = client.bare(*call, user=alice.using(flavor)).checked()
    server.kill()
    server.start()
    client.reconnect()
    client.contexts.clear()

    weaker_or_stronger = alice.using("krb5p" if flavor == "krb5" else "krb5")
    for other in (bob.using(flavor), machine, weaker_or_stronger, ALICE):
        assert client.bare(*call, user=other).ending == (Op.SEQUENCE, Status.BADSESSION)
    assert lasting_part(client.bare(*call, user=alice.using(flavor))) == lasting_part(first)
