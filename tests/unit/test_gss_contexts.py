"""Which security contexts give way."""

from dataclasses import dataclass

import pytest

from fusionpy.rpc import contexts
from fusionpy.rpc.contexts import MAX_UNFINISHED, UNFINISHED_SECONDS, ContextTable


@dataclass(eq=False)
class Context:
    principal: bytes
    used_at: float
    has_ended: bool = False
    is_published: bool = False

    def publish(self, handle):
        self.is_published = True

    def withdraw(self):
        self.is_published = False


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(contexts, "MAX_CONTEXTS", 4)
    return ContextTable()


def add(table, *described):
    added = [Context(principal, used_at) for principal, used_at in described]
    for context in added:
        table.add(b"handle", context)
    return added


def published(added):
    return [context.used_at for context in added if context.is_published]


def test_one_principal_pushes_out_only_its_own(table):
    added = add(table, (b"idle", 0), *((b"greedy", now) for now in range(1, 20)))
    assert (published(added), table.evictions) == ([0, 17, 18, 19], 16)


def test_among_equals_the_idlest_goes(table):
    assert published(add(table, (b"a", 5), (b"b", 2), (b"c", 7), (b"d", 3), (b"e", 9))) == [5, 7, 3, 9]


def test_ended_contexts_make_room(table):
    added = add(table, (b"a", 1), (b"a", 2), (b"b", 3), (b"c", 4))
    added[0].has_ended = added[2].has_ended = True
    table.sweep(0)
    added += add(table, (b"d", 5), (b"e", 6))
    assert (published(added), table.evictions) == ([2, 4, 5, 6], 0)
    table.clear()
    assert published(added) == []


def test_unfinished_set_ups_are_bounded_in_number_and_time(table):
    for index in range(MAX_UNFINISHED + 1):
        table.keep_unfinished(bytes([index]), f"step {index}", now=index)
    assert [table.take_unfinished(handle) for handle in (b"\0", b"\1", b"\1")] == [None, "step 1", None]
    table.sweep(MAX_UNFINISHED + UNFINISHED_SECONDS)
    assert table.unfinished_count == 1
