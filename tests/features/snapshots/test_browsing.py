"""`.snapshot`, as clients meet it."""

import os
import shutil
from pathlib import PurePath

import pytest
from support.acls import write_acl
from support.admin import Admin
from support.audit import wait_for_record
from support.client import extent_ops, lock_ops, ops, xattr_ops
from support.client.constants import Op, Share, Status
from support.client.delegations import offered, offered_directory
from support.client.rpc import ROOT, User
from support.paths import eventually, names_in, walk
from support.server import export
from support.snapshots import ALICE, BOB, STORE, Snapshots, give, let_settle, make_sample

from fusionpy.snapshots import creating

ATTRIBUTES = ("type", "size", "mode", "numlinks", "owner", "owner_group", "rawdev", "time_modify", "time_metadata")


@pytest.fixture
def client(new_client, snapshots):
    return new_client(snapshots.server, backchannel=True)


def down(path):
    return map(ops.lookup, map(os.fsencode, PurePath(path).parts))


def find(client, handle, path, user=ROOT):
    return client.on(handle, *down(path), ops.getfh(), user=user).value


def tree_seen(client, handle):
    """Everything that a client can learn, by path."""
    found, waiting, first_names = {}, [(b"", handle)], {}
    while waiting:
        path, handle = waiting.pop()
        attributes = found[path] = client.on(handle, ops.getattr(*ATTRIBUTES, "acl", "fileid")).value
        attributes["fileid"] = first_names.setdefault(attributes["fileid"], path)
        attributes["keys"] = client.on(handle, xattr_ops.listxattrs()).value.keys
        attributes["values"] = [client.on(handle, xattr_ops.getxattr(key)).value for key in attributes["keys"]]
        attributes["content"] = [
            reply.value
            for each in (ops.read(0, 4096), ops.readlink())
            if (reply := client.on(handle, each)).status == Status.OK
        ]
        if client.on(handle, ops.readdir()).status == Status.OK:
            del attributes["size"]
            for entry in sorted(client.entries(handle, "filehandle", *ATTRIBUTES), key=lambda entry: entry.name):
                child = entry.attributes.pop("filehandle")
                assert child == client.lookup(handle, entry.name)
                assert entry.attributes == client.on(child, ops.getattr(*ATTRIBUTES)).value
                waiting.append((path + b"/" + entry.name, child))
    return found


def test_removed_tree_is_seen_as_it_was_from_every_directory_above_it(snapshots, homes, client):
    thesis = make_sample(homes / "alice" / "thesis")
    before = tree_seen(client, client.handle(thesis))
    snapshots.create("monday")
    shutil.rmtree(thesis)
    for path in (homes / "alice/.snapshot/monday/thesis", homes / ".snapshot/monday/alice/thesis"):
        assert tree_seen(client, client.handle(path)) == before
    thesis.mkdir()
    assert tree_seen(client, client.handle(thesis / ".snapshot/monday")) == before


def test_it_is_not_listed_and_has_the_snapshots_that_have_the_directory(snapshots, homes, client):
    assert client.compound(*walk(homes / ".snapshot")).status == Status.NOENT
    snapshots.create("first")
    (homes / "new").mkdir()
    (homes / "new" / "file").touch()
    snapshots.create("second")
    assert names_in(client, homes) == ["new"]
    assert client.compound(*walk(homes / STORE)).status == Status.NOENT
    assert names_in(client, homes / ".snapshot") == ["first", "second"]
    (homes / "new").rename(homes / "renamed")
    listed = client.handle(homes / "renamed/.snapshot")
    assert names_in(client, homes / "renamed/.snapshot") == ["second"]
    assert client.on(listed, ops.lookup("first")).status == Status.NOENT
    assert names_in(client, homes / "renamed/.snapshot/second") == ["file"]
    assert client.compound(*walk(homes / ".snapshot/second/.snapshot")).status == Status.NOENT
    change = client.attribute(listed, "change")
    snapshots.create("third")
    assert client.attribute(listed, "change") != change


def test_real_directory_of_that_name_stays_in_view(snapshots, homes, client):
    (homes / ".snapshot").mkdir()
    (homes / ".snapshot" / "mine").touch()
    snapshots.create("monday")
    assert names_in(client, homes / ".snapshot") == ["mine"]


def test_going_up_retraces_the_way_down(snapshots, homes, client):
    make_sample(homes / "alice")
    snapshots.create("monday")
    path = homes / "alice/.snapshot/monday/chapters/figures"
    while path != homes:
        assert client.on(client.handle(path), ops.lookupp(), ops.getfh()).value == client.handle(path.parent)
        path = path.parent


def test_each_way_in_has_handles_of_its_own_which_outlast_a_restart(snapshots, homes, client):
    make_sample(homes / "alice")
    snapshots.create("one")
    snapshots.create("two")
    paths = [
        "alice/chapters",
        *(f"{way}/chapters" for way in ("alice/.snapshot/one", "alice/.snapshot/two", ".snapshot/one/alice")),
    ]
    handles = [client.handle(homes / path) for path in paths]
    assert len(set(handles)) == 4
    assert len({client.attribute(handle, "fileid") for handle in handles}) == 3
    snapshots.server.restart()
    client.come_back().run(ops.reclaim_complete())
    for handle in handles:
        assert sorted(entry.name for entry in client.entries(handle)) == [b"figures", b"main", b"one.tex"]
    snapshots.do("delete", "one")
    eventually(lambda: client.on(handles[1], ops.lookup("one.tex")).status, Status.STALE)
    assert client.on(handles[2], ops.lookup("one.tex")).status == Status.OK


def test_not_even_root_changes_anything(snapshots, homes, client):
    make_sample(homes / "alice")
    snapshots.create("monday")
    listed, live = client.handle(homes / "alice/.snapshot"), client.handle(homes / "alice")
    old, target = client.lookup(listed, "monday"), client.lookup(live, "sparse")
    file, before = client.lookup(old, "thesis.tex"), tree_seen(client, old)
    for handle, operation in (
        *((each, ops.create("new")) for each in (listed, old)),
        (listed, ops.remove("monday")),
        (old, ops.remove("thesis.tex")),
        (old, ops.open("thesis.tex", Share.WRITE)),
        (old, ops.open("new", Share.READ, how=ops.unchecked())),
        (old, ops.open("thesis.tex", Share.READ, how=ops.unchecked(size=0))),
        (file, ops.write(0, b"x")),
        (file, ops.setattr(mode=0o777)),
        (file, xattr_ops.setxattr()),
        (file, extent_ops.deallocate()),
    ):
        assert client.on(handle, operation).status == Status.ROFS, operation
    assert client.on(live, ops.savefh(), ops.lookup(".snapshot"), ops.create("new")).status == Status.ROFS
    assert (
        client.on(live, ops.savefh(), ops.lookup(".snapshot"), ops.restorefh(), ops.create("new")).status == Status.OK
    )
    assert client.compound(*extent_ops.between(file, live), ops.link("link")).status == Status.XDEV
    assert client.compound(*extent_ops.between(old, live), ops.rename("thesis.tex", "moved")).status == Status.XDEV
    assert client.compound(*extent_ops.between(live, old), ops.rename("nil", "nil")).status == Status.ROFS
    assert client.compound(*extent_ops.between(target, file), extent_ops.copy()).status == Status.ROFS
    assert client.compound(*extent_ops.between(file, target), extent_ops.copy()).status == Status.OK
    assert (homes / "alice" / "sparse").read_bytes().startswith(b"\\begin")
    assert (offered(client, file), offered_directory(client, old)) == (None, None)
    assert tree_seen(client, old) == before


def _replace_privately(file):
    file.unlink()
    file.write_text("new")
    give(file, ALICE)
    file.chmod(0o600)


def _remake_privately(directory):
    shutil.rmtree(directory)
    directory.mkdir(0o700)
    give(directory, ALICE)


# What is done to alice/shared/notes, which Bob could read, before the snapshot or after it.
SHUTTING_OUT = {
    "file's mode": lambda alice: (alice / "shared/notes").chmod(0o600),
    "file's ACL": lambda alice: write_acl(
        alice / "shared/notes", "access", f"u::rw-,u:{BOB.uid}:---,g::r--,m::r--,o::r--"
    ),
    "directory's mode": lambda alice: (alice / "shared").chmod(0o750),
    "home's mode": lambda alice: alice.chmod(0o700),
}
SHUTTING_OUT_LATER = SHUTTING_OUT | {
    "file moved": lambda alice: (alice / "shared/notes").rename(alice / "private/notes"),
    "file replaced": lambda alice: _replace_privately(alice / "shared/notes"),
    "directory moved": lambda alice: (alice / "shared").rename(alice / "private/shared"),
    "directory moved out": lambda alice: (alice / "shared").rename(alice.parent.with_suffix(".outside")),
    "directory remade": lambda alice: _remake_privately(alice / "shared"),
    "removed from a closed home": lambda alice: (shutil.rmtree(alice / "shared"), alice.chmod(0o700)),
}


@pytest.fixture
def alice(homes):
    (homes / "alice" / "shared").mkdir(parents=True)
    (homes / "alice" / "private").mkdir(0o700)
    (homes / "alice" / "shared" / "notes").write_text("notes")
    os.setxattr(homes / "alice" / "shared" / "notes", "user.key", b"value")
    give(homes / "alice", ALICE)
    return homes / "alice"


def answers(client, file, user, target):
    """To each way of reading, with a handle that someone else has looked up on the same machine."""
    attempts = (ops.read(0, 5), ops.open(None, Share.READ), xattr_ops.getxattr(), extent_ops.seek())
    statuses = {client.on(file, each, user=user).status for each in attempts}
    statuses.add(client.compound(*extent_ops.between(file, target), extent_ops.copy(), user=user).status)
    return statuses | {Status.OK if client.on(file, ops.access(1), user=user).value[1] else Status.ACCESS}


@pytest.fixture
def target(homes, client):
    (homes / "target").touch()
    (homes / "target").chmod(0o666)
    return client.handle(homes / "target")


@pytest.mark.parametrize("shut_out", SHUTTING_OUT.values(), ids=SHUTTING_OUT)
def test_nobody_reads_what_they_could_not_then(snapshots, alice, client, target, shut_out):
    shut_out(alice)
    snapshots.create("monday")
    write_acl(alice / "shared/notes", "access", "u::rw-,g::r--,o::r--")
    for directory in (alice, alice / "shared"):
        directory.chmod(0o755)
    assert answers(client, client.handle(alice / "shared/notes"), BOB, target) == {Status.OK}
    file = client.handle(alice / "shared/.snapshot/monday/notes")
    assert answers(client, file, BOB, target) == {Status.ACCESS}
    assert answers(client, file, ALICE, target) == {Status.OK}


@pytest.mark.parametrize("shut_out", SHUTTING_OUT_LATER.values(), ids=SHUTTING_OUT_LATER)
def test_nobody_reads_what_they_cannot_reach_now(snapshots, homes, alice, client, target, shut_out):
    snapshots.create("monday")
    file = find(client, client.handle(homes), ".snapshot/monday/alice/shared/notes", BOB)
    assert answers(client, file, BOB, target) == {Status.OK}
    shut_out(alice)
    eventually(lambda: answers(client, file, BOB, target), {Status.ACCESS})


def test_what_is_written_into_a_directory_that_was_closed_during_the_walk_stays_closed(
    snapshots, homes, alice, client, target, monkeypatch
):
    visit = creating._Walk._visit

    def visiting(self, live, directory):
        if directory.name == b"shared":
            alice.chmod(0o700)
            (alice / "shared/notes").write_text("secret")
        return visit(self, live, directory)

    monkeypatch.setattr(creating._Walk, "_visit", visiting)
    snapshots.create("monday")
    shutil.rmtree(alice)
    file = client.handle(homes / ".snapshot/monday/alice/shared/notes")
    assert (answers(client, file, BOB, target), answers(client, file, ALICE, target)) == ({Status.ACCESS}, {Status.OK})


def test_archive_of_retired_homes_is_hidden_there_too(snapshots, homes, client):
    (homes / ".fusionpy-retired").mkdir(0o700)
    snapshots.create("monday")
    assert names_in(client, homes / ".snapshot/monday") == []
    assert client.compound(*walk(homes / ".snapshot/monday/.fusionpy-retired")).status == Status.NOENT


def test_directory_a_thousand_levels_down_is_found_by_its_path(snapshots, homes, client):
    levels = [homes.joinpath(*"a" * depth) for depth in range(1, 1021)]
    for directory in levels:
        directory.mkdir()
    (levels[-1] / "file").write_text("deep")
    let_settle()
    snapshots.create("monday")
    levels[0].rename(homes / "old")
    handle = client.handle(homes)
    for directory in levels:
        directory.mkdir()
        handle = client.lookup(handle, "a")
    assert client.on(handle, *down(".snapshot/monday/file"), ops.read(0, 4), user=BOB).status == Status.OK


def test_open_files_are_locked_and_listed(snapshots, alice, client):
    snapshots.create("monday")
    file = client.open(client.handle(alice / "shared/.snapshot/monday"), "notes", Share.READ, ALICE)
    assert (
        client.on(file.handle, lock_ops.lock(file.stateid, lock_ops.LockType.READ, owner=b"reader"), user=ALICE).status
        == Status.OK
    )
    for command in ("opens", "locks"):
        (row,) = Admin(snapshots.server).json(command)[command]
        assert row["path"] == str(alice / "shared/.snapshot/monday/notes")


def test_closed_directory_is_neither_listed_nor_searched(snapshots, homes, alice, client):
    snapshots.create("monday")
    old, listed = client.handle(homes / ".snapshot/monday/alice"), client.handle(alice / ".snapshot")
    alice.chmod(0o700)
    for handle, name in ((old, "shared"), (listed, "monday")):
        for operation in (ops.readdir(), ops.lookup(name), ops.lookupp()):
            assert client.on(handle, operation, user=BOB).status == Status.ACCESS
            assert client.on(handle, operation, user=ALICE).status == Status.OK
    assert client.on(client.handle(alice), ops.lookup(".snapshot"), user=BOB).status == Status.ACCESS


def test_directory_that_has_become_an_export_has_that_ones_rules(snapshots, homes, alice, client, target):
    snapshots.create("monday")
    file = client.handle(homes / ".snapshot/monday/alice/shared/notes")
    snapshots.server.exports.append(export(alice / "shared", client=[{"networks": ["192.0.2.7"]}]))
    snapshots.server.reload()
    assert answers(client, file, ROOT, target) == {Status.ACCESS}


@pytest.mark.parametrize(
    "change",
    [
        lambda alice: shutil.rmtree(alice),
        lambda alice: (alice / "shared/notes").rename(alice / "renamed"),
        lambda alice: (alice / "shared").rename(alice / "renamed"),
    ],
    ids=["removed", "file renamed", "directory renamed"],
)
def test_those_who_could_read_it_still_can(snapshots, homes, alice, client, target, change):
    os.chown(alice / "shared/notes", -1, 5000)
    (alice / "shared/notes").chmod(0o640)
    snapshots.create("monday")
    change(alice)
    file = client.handle(homes / ".snapshot/monday/alice/shared/notes")
    assert answers(client, file, User(BOB.uid, BOB.gid, (5000,)), target) == {Status.OK}
    assert answers(client, file, BOB, target) == {Status.ACCESS}


def test_owner_gets_a_file_back_after_a_wrong_chmod_or_when_another_takes_its_name(
    snapshots, homes, alice, client, target
):
    snapshots.create("monday")
    (alice / "shared").chmod(0)
    (alice / "shared/notes").unlink()
    (alice / "shared/notes").touch(0o600)
    file = find(client, client.handle(alice), ".snapshot/monday/shared/notes", ALICE)
    assert answers(client, file, ALICE, target) == {Status.OK}


def test_reads_and_refusals_are_audited_under_the_directory_that_held_the_file(
    start_server, homes, alice, new_client, tmp_path
):
    server = start_server(export(homes, audit="all"), audit={"directory": str(tmp_path)})
    (alice / "shared/notes").chmod(0o600)
    Snapshots(server, homes).create("monday")
    shutil.rmtree(alice / "shared")
    client, path = new_client(server), alice / "shared/.snapshot/monday/notes"
    old = client.handle(homes / ".snapshot/monday/alice/shared")
    file = client.open(old, "notes", Share.READ, ALICE)
    client.on(file.handle, ops.read(0, 100, file.stateid), ops.close(file.stateid), user=ALICE).checked()
    assert client.on(old, ops.open("notes", Share.READ), user=BOB).results[-1][:2] == (Op.OPEN, Status.ACCESS)
    wait_for_record(tmp_path, event="open", uid=ALICE.uid, path=path, export=homes)
    wait_for_record(tmp_path, uid=ALICE.uid, path=path, bytes_read=5)
    wait_for_record(tmp_path, uid=BOB.uid, path=path, result="ACCESS")
