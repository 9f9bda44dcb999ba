"""Which clients are recorded as able to reclaim, and when the record is on disk."""

import asyncio
import threading

import pytest

from fusionpy.errors import StartupError
from fusionpy.state.clients import Client
from fusionpy.state.records import ClientRecords


class SlowStore:
    def __init__(self) -> None:
        self.transactions = []
        self.may_finish = threading.Event()
        self.may_finish.set()
        self.is_full = False

    def change_clients(self, added, removed) -> None:
        assert self.may_finish.wait(10)
        if self.is_full:
            raise StartupError("no space")
        self.transactions.append((added, removed))


def holder(owner: bytes, **fields) -> Client:
    return Client(1, owner, bytes(8), 0, 0, **{"has_finished_reclaim": True, "states": {b"state": None}} | fields)


@pytest.fixture
def store():
    return SlowStore()


@pytest.mark.parametrize("fields", [{"states": {}}, {"has_finished_reclaim": False}, {"revoked_states": 1}], ids=str)
def test_who_is_not_recorded(store, fields):
    records = ClientRecords(store, {})
    records.add(holder(b"a", **fields))
    assert not records.is_writing


def test_a_recorded_client_costs_no_write(store):
    records = ClientRecords(store, {b"a": b""})
    records.add(holder(b"a"))
    records.discard(b"stranger")
    assert not records.is_writing


def test_changes_during_a_write_share_the_next_and_are_waited_for(store):
    async def scenario():
        records = ClientRecords(store, {b"old": b""})
        store.may_finish.clear()
        records.add(holder(b"a"))
        await asyncio.sleep(0)
        records.add(holder(b"b"))
        records.discard(b"old")
        impatient = asyncio.create_task(records.written())
        await asyncio.sleep(0)
        assert impatient.cancel()
        store.may_finish.set()
        await records.written()
        assert store.transactions == [({b"a": b""}, set()), ({b"b": b""}, {b"old"})]

    asyncio.run(scenario())


def test_a_failed_write_is_logged_and_made_up_for(store, caplog):
    async def scenario():
        records = ClientRecords(store, {})
        store.is_full = True
        records.add(holder(b"a"))
        await records.written()
        store.is_full = False
        await records.close()
        records.discard(b"a")
        await records.written()

    asyncio.run(scenario())
    assert "no space" in caplog.text
    assert store.transactions == [({b"a": b""}, set())]
