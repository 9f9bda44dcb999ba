"""How long the client table keeps a silent client, and who gives way when it is full."""

from types import SimpleNamespace

import pytest

from fusionpy.state import clients
from fusionpy.state.backchannel import MAX_CONNECTIONS, Backchannel
from fusionpy.state.clients import COURTESY_SECONDS, ClientTable
from fusionpy.xdr.constants import Status
from fusionpy.xdr.sessions import ChannelLimits
from fusionpy.xdr.status import NfsError

LEASE = 10
LIMITS = ChannelLimits(0, 4096, 4096, 0, 8, 1, None)


@pytest.fixture
def table(monkeypatch):
    # The native session takes its time from the real clock.
    silent = SimpleNamespace(renewed_at=0, withdraw=lambda: None, set_status_flags=lambda flags: None)
    monkeypatch.setattr(clients, "PublishedSession", lambda *arguments: silent)
    return ClientTable(LEASE, boot_count=1)


def confirmed(table, owner, now=0, has_state=False):
    client = table.register(owner, bytes(8), 0, now)
    table.add_session(client, LIMITS, Backchannel(1, LIMITS), now)
    if has_state:
        client.states[b"state"] = SimpleNamespace(release=client.states.clear)
    return client


def test_only_state_earns_a_silent_client_more_than_its_lease(table):
    table.register(b"unconfirmed", bytes(8), 0, now=0)
    confirmed(table, b"idle")
    holder, removed = confirmed(table, b"holder", has_state=True), []
    table.on_confirmed_removed = lambda client: removed.append(client.owner)
    table.sweep(LEASE)
    assert len(table) == 3
    for now in (LEASE + 1, LEASE + COURTESY_SECONDS):
        table.sweep(now)
        assert list(table) == [holder]
    table.sweep(LEASE + COURTESY_SECONDS + 1)
    assert (removed, holder.states) == ([b"idle", b"holder"], {})


def test_a_lapsed_rival_stays_if_a_live_one_is_in_the_way_too(table):
    lapsed, live = confirmed(table, b"lapsed"), confirmed(table, b"live", now=LEASE)
    assert not table.remove_lapsed({lapsed, live}, LEASE + 1)
    assert len(table) == 2
    assert table.remove_lapsed({lapsed}, LEASE + 1)
    assert list(table) == [live]


def test_a_full_table_drops_the_unconfirmed_then_the_lapsed_and_never_the_live(table, monkeypatch):
    monkeypatch.setattr(clients, "MAX_CLIENTS", 3)
    now = LEASE + 1
    confirmed(table, b"lapsed", has_state=True)
    confirmed(table, b"live", now)
    table.register(b"unconfirmed", bytes(8), 0, now)
    for newcomer, left in ((b"a", [b"lapsed", b"live", b"a"]), (b"b", [b"live", b"a", b"b"])):
        confirmed(table, newcomer, now)
        assert [client.owner for client in table] == left
    with pytest.raises(NfsError) as refusal:
        table.register(b"c", bytes(8), 0, now)
    assert refusal.value.status == Status.DELAY


def test_a_backchannel_keeps_only_its_latest_connections():
    backchannel = Backchannel(1, LIMITS)
    for connection in (*range(MAX_CONNECTIONS + 2), 2):
        backchannel.bind(connection)
    assert backchannel.connections == [*range(3, MAX_CONNECTIONS + 2), 2]
