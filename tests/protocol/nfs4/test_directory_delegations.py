"""Directory delegations: the holder's own changes recall nothing, and anyone else's do."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import ops
from support.client.constants import Op, Share, Status
from support.client.delegations import (
    delegate,
    delegate_directory,
    give_back,
    has_no_callback,
    next_recall,
    offered_directory,
    persist,
)
from support.client.rpc import ALICE, PATIENCE
from support.server import export
from support.summaries import kill_without_notes

tcp_only = pytest.mark.transports("tcp")


@pytest.fixture
def holder(new_client):
    return new_client(backchannel=True)


@pytest.fixture
def held(holder, directory, here, file):
    (directory / "inner").mkdir()
    return delegate_directory(holder, here)


# Each begins in the directory, which has "file" and "inner". None stands for going back there.
CHANGES = {
    "open": [ops.open("new", Share.WRITE | ops.WANT_NO_DELEGATION, how=ops.guarded())],
    "mkdir": [ops.create("new")],
    "symlink": [ops.symlink("new", b"text")],
    "link": [ops.lookup("file"), ops.savefh(), None, ops.link("new")],
    "remove": [ops.remove("file")],
    "rmdir": [ops.remove("inner")],
    "rename": [ops.savefh(), ops.rename("file", "new")],
    "move out": [ops.savefh(), ops.lookup("inner"), ops.rename("file", "new")],
}


def change(client, here, name, **options):
    return client.on(here, *(operation or ops.putfh(here) for operation in CHANGES[name]), **options)


@pytest.mark.parametrize("name", CHANGES)
def test_another_clients_change_waits_for_every_holder(holder, new_client, client, directory, here, held, name):
    second = new_client(backchannel=True)
    holders = {holder: held, second: delegate_directory(second, here)}
    with ThreadPoolExecutor() as pool:
        changed = pool.submit(persist, lambda: change(client, here, name))
        for each, stateid in holders.items():
            assert next_recall(each) == (here, stateid)
            time.sleep(0.03)
            assert sorted(os.listdir(directory)) == ["file", "inner"]
            each.on(here, ops.delegreturn(stateid)).checked()
        changed.result().checked()
    time.sleep(0.15)
    assert [offered_directory(holder, here) for _ in range(2)] == [None, None]


@pytest.mark.parametrize("name", CHANGES)
def test_the_holders_own_change_recalls_nothing_and_a_local_one_then_does(holder, directory, here, held, name):
    change(holder, here, name).checked()
    assert has_no_callback(holder)
    with ThreadPoolExecutor() as pool:
        changed = pool.submit((directory / "local").mkdir)
        give_back(holder, here, held)
        changed.result(PATIENCE / 3)


def test_the_holders_own_change_recalls_the_other_holders(holder, new_client, here, held):
    second = new_client(backchannel=True)
    seconds = delegate_directory(second, here)
    pending = holder.send(holder.prepare(ops.putfh(here), ops.create("new")))
    give_back(second, here, seconds)
    pending.wait().checked()
    assert has_no_callback(holder)


def test_a_local_change_among_a_stream_of_own_ones_recalls(holder, directory, here, held):
    def compounds():
        for number in range(300):
            if number == 150:
                pool.submit((directory / "local").mkdir)
            yield [ops.putfh(here), ops.create(f"{number}")]

    with ThreadPoolExecutor() as pool:
        holder.pipeline(compounds(), depth=4)
        give_back(holder, here, held)


def test_a_long_stream_of_own_changes_recalls_nothing(holder, here, held):
    compounds = [[ops.putfh(here), ops.create(f"{n}"), ops.putfh(here), ops.remove(f"{n}")] for n in range(300)]
    assert {reply.status for reply in holder.pipeline(compounds, depth=8)} == {Status.OK}
    assert has_no_callback(holder)
    at_return = holder.on(here, ops.getattr("change"), ops.delegreturn(held)).checked()[Op.GETATTR]["change"]
    assert at_return == holder.attribute(here, "change")


def test_the_holder_removes_it_without_a_recall(holder, directory, here):
    (directory / "inner").mkdir()
    inner = holder.lookup(here, "inner")
    stateid = delegate_directory(holder, inner)
    holder.on(here, ops.remove("inner")).checked()
    assert has_no_callback(holder)
    holder.on(inner, ops.getattr("change"), ops.delegreturn(stateid)).checked()


@pytest.mark.parametrize(
    "operations",
    [[ops.remove("inner")], [ops.savefh(), ops.rename("inner", "new")], [ops.lookup("inner"), ops.setattr(mode=0o700)]],
    ids=["rmdir", "rename", "chmod"],
)
def test_another_clients_change_of_the_directory_itself_waits(holder, client, directory, here, operations):
    (directory / "inner").mkdir()
    inner = holder.lookup(here, "inner")
    stateid = delegate_directory(holder, inner)
    pending = client.send(client.prepare(ops.putfh(here), *operations))
    give_back(holder, inner, stateid)
    pending.wait().checked()


@pytest.mark.parametrize(
    "local",
    [
        pytest.param(lambda path: (path / "new").touch(), id="create"),
        pytest.param(lambda path: (path.parent / "file").rename(path / "file"), id="move in"),
        pytest.param(lambda path: path.chmod(0o700), id="chmod"),
        pytest.param(lambda path: path.rename(path.with_name("moved")), id="rename"),
        pytest.param(lambda path: path.with_name("spare").rename(path), id="replace"),
        pytest.param(lambda path: path.rmdir(), id="rmdir"),
    ],
)
def test_a_change_on_the_server_recalls(holder, directory, here, file, local):
    for name in ("inner", "spare"):
        (directory / name).mkdir()
    inner, spare = holder.lookup(here, "inner"), holder.lookup(here, "spare")
    held = delegate_directory(holder, inner)
    # These share the parent's watch, which must outlast them.
    for passing in (here, spare):
        holder.on(passing, ops.delegreturn(delegate_directory(holder, passing))).checked()
    with ThreadPoolExecutor() as pool:
        changed = pool.submit(local, directory / "inner")
        give_back(holder, inner, held)
        changed.result(PATIENCE / 3)


def test_what_changes_no_entry_recalls_nothing(holder, client, directory, here, file, held):
    client.on(here, ops.readdir(), ops.open("file", how=ops.unchecked()), ops.setattr(mode=0o600)).checked()
    assert client.on(here, ops.create("inner")).status == Status.EXIST
    assert client.on(here, ops.remove("absent")).status == Status.NOENT
    (directory / "file").write_bytes(b"new")
    (directory / "inner" / "deeper").mkdir()
    assert has_no_callback(holder)


def test_a_caller_who_may_not_change_it_recalls_nothing_and_one_who_may_not_enter_gets_none(
    holder, client, directory, here, file
):
    (directory / "inner").mkdir(0o700)
    (directory / "file").chmod(0o666)
    directory.chmod(0o755)
    delegate_directory(holder, here)
    assert {change(client, here, name, user=ALICE).status for name in CHANGES} == {Status.ACCESS}
    assert has_no_callback(holder)
    assert offered_directory(holder, holder.lookup(here, "inner"), user=ALICE) is None


def test_none_for_a_client_that_has_missed_the_last_change(holder, directory, here):
    holder.on(here, ops.delegreturn(delegate_directory(holder, here))).checked()
    (directory / "news").touch()
    time.sleep(0.15)
    assert holder.on(here, ops.get_dir_delegation(), ops.getattr("change")).checked()[Op.GET_DIR_DELEGATION] is None
    time.sleep(0.15)
    assert holder.on(here, ops.get_dir_delegation()).value is not None


def test_a_second_mount_that_asks_has_it_recalled(holder, here, held):
    assert offered_directory(holder, here) is None
    give_back(holder, here, held)


# Each makes the holder of the directory take "inner" for unchanged.
MEETINGS = {
    "look-up": [ops.lookup("inner")],
    "listing": [ops.readdir("filehandle")],
    "mkdir": [ops.remove("inner"), ops.create("inner", mode=0o777)],
    "rename": [ops.create("draft", mode=0o777), None, ops.savefh(), ops.rename("draft", "inner")],
    "chmod": [ops.lookup("inner"), ops.setattr(mode=0o775)],
    "own change": [ops.lookup("inner"), ops.create("deeper")],
}


@pytest.mark.parametrize("meeting", MEETINGS)
@pytest.mark.parametrize("is_local", [False, True])
def test_a_change_in_a_subdirectory_that_the_holder_has_met_recalls_the_parent(
    server, holder, client, directory, here, held, meeting, is_local
):
    time.sleep(0.02)
    holder.on(here, *(operation or ops.putfh(here) for operation in MEETINGS[meeting])).checked()
    assert has_no_callback(holder)
    with ThreadPoolExecutor() as pool:
        remote = [ops.lookup("inner"), ops.create("new")]
        changed = pool.submit((directory / "inner/new").mkdir) if is_local else pool.submit(client.on, here, *remote)
        give_back(holder, here, held)
        changed.result(PATIENCE / 3)
    assert ((directory / "inner/new").is_dir(), server.counters()["delegations"]) == (True, 0)


def test_a_subdirectory_with_a_delegation_of_its_own_is_recalled_alone(holder, client, here, held):
    inner = holder.lookup(here, "inner")
    stateid = delegate_directory(holder, inner)
    pending = client.send(client.prepare(ops.putfh(inner), ops.create("new")))
    give_back(holder, inner, stateid)
    pending.wait().checked()
    assert has_no_callback(holder)
    holder.lookup(here, "inner")
    give_back(holder, here, held)


def test_the_parent_of_very_many_is_recalled_when_they_are_listed(server, holder, directory, here):
    for number in range(400):
        (directory / f"{number}").mkdir()
    stateid = delegate_directory(holder, here)
    assert len(holder.entries(here, "filehandle")) == 400
    give_back(holder, here, stateid)
    assert server.counters()["delegations"] == 0


def test_none_without_a_backchannel_or_for_what_is_no_exported_directory(holder, client, here, file, held):
    assert offered_directory(client, here) is None
    assert holder.run(ops.putrootfh(), ops.get_dir_delegation()) is None
    assert holder.on(file, ops.get_dir_delegation()).status == Status.NOTDIR


@tcp_only
def test_none_for_the_directory_in_which_the_server_makes_homes(start_server, new_client, directory):
    (directory / "home").mkdir()
    holder = new_client(start_server(export(directory, homes=True)), backchannel=True)
    delegate_directory(holder, holder.handle(directory / "home"))
    assert offered_directory(holder, holder.handle(directory)) is None


def test_one_that_has_left_its_export_ends_with_the_holders_stale_return(server, holder, exports, directory, here):
    (directory / "inner").mkdir()
    inner = holder.lookup(here, "inner")
    stateid = delegate_directory(holder, inner)
    (directory / "inner").rename(exports.main.parent / directory.name)
    next_recall(holder)
    assert holder.on(inner, ops.delegreturn(stateid)).status == Status.STALE
    assert server.counters()["delegations"] == 0


@tcp_only
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_after_a_restart_changes_wait_until_the_holder_has_heard_of_it(start_server, new_client, directory, ending):
    for name in ("delegated", "plain"):
        (directory / name).mkdir()
    (directory / "file").touch()
    server = start_server(directory)
    holder, changer = new_client(server, backchannel=True), new_client(server)
    here, delegated, plain = (holder.handle(directory / name) for name in (".", "delegated", "plain"))
    delegate_directory(holder, delegated)
    delegate(holder, holder.lookup(here, "file"))
    server.stop() if ending == "stop" else kill_without_notes(server)
    server.start()
    changer.come_back().run(ops.reclaim_complete())
    changes = [(delegated, ops.create("new")), (here, ops.savefh(), ops.rename("file", "moved"))]
    assert [changer.on(*each).status for each in changes] == [Status.GRACE] * 2
    assert changer.on(plain, ops.create("new")).status == (Status.OK if ending == "stop" else Status.GRACE)
    holder.come_back().run(ops.reclaim_complete())
    assert [changer.on(*each).status for each in changes] == [Status.OK] * 2
