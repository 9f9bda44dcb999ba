"""`fusionpy snapshot`, with the files looked at on the server's own volume."""

import concurrent.futures
import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from support.admin import fusionpy
from support.client import ops
from support.client.constants import Share
from support.client.delegations import delegate, next_recall
from support.server import export
from support.snapshots import ALICE, BOB, STORE, Snapshots, give, let_settle, make_sample
from support.trees import describe
from support.volumes import loop_volume

from fusionpy.exports.homes import archive
from fusionpy.snapshots.restoring import Restorer
from fusionpy.vfs import projects, walking


def test_removed_tree_comes_back_identical(snapshots, homes):
    thesis = make_sample(homes / "alice" / "thesis")
    before = describe(thesis)
    snapshots.create("monday")
    shutil.rmtree(thesis)
    assert snapshots.do("restore", "monday", "alice/thesis").startswith("restored 10 files, ")
    assert describe(thesis) == before
    assert list((homes / STORE / "drafts").iterdir()) == []


@pytest.mark.parametrize("kind", ["xfs", "ext4"])
def test_copy_on_another_volume_is_identical_and_shares_what_is_unchanged(snapshots, homes, tmp_path, kind):
    thesis = make_sample(homes / "thesis")
    with loop_volume(tmp_path, kind) as backup:
        for day in ("monday", "tuesday"):
            (thesis / "chapters" / "one.tex").write_text(day)
            snapshots.create(day)
            snapshots.do("restore", "latest", "--to", backup / day, "--link-dest", backup / "monday")
            ours = ("user.", "system.", "trusted.note")
            assert describe(backup / day / "thesis", ours) == describe(thesis, ours)
        assert (backup / "monday/thesis/sparse").samefile(backup / "tuesday/thesis/sparse")
        assert (backup / "monday/thesis/chapters/one.tex").read_text() == "monday"
        assert {each.name for each in backup.iterdir()} - {"lost+found"} == {"monday", "tuesday"}


def test_restore_adds_what_is_missing_and_replaces_nothing_unless_told(snapshots, homes):
    thesis = make_sample(homes / "thesis")
    before = describe(thesis)
    snapshots.create("monday")
    (thesis / "chapters" / "main").unlink()
    (thesis / "new").write_text("new")
    # Only the data tells this one from the snapshot's.
    times = (file := thesis / "chapters" / "one.tex").stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    (thesis / "empty").chmod(0)

    outcome = snapshots.run("restore", "monday")
    assert (outcome.status, outcome.stdout) == (3, "restored 1 file, 13B, from monday\n")
    assert "thesis/chapters/one.tex differs, and was left as it is" in outcome.stderr
    assert (thesis / "chapters" / "main").is_symlink()
    changed = describe(thesis)
    assert changed["chapters/one.tex"] != before["chapters/one.tex"]

    snapshots.do("restore", "monday", thesis, "--overwrite")
    after = describe(thesis)
    assert after == before | {"new": changed["new"]}
    saved = snapshots.names()[-1]
    assert saved.startswith("before-restore-")
    snapshots.do("restore", saved, "thesis", "--to", homes / "saved")
    assert describe(homes / "saved") == changed


@pytest.mark.parametrize(("owner", "mode"), [(BOB, 0o700), (ALICE, 0o755)], ids=["another's", "wider"])
def test_restore_puts_nothing_into_a_new_directory_that_would_show_it_to_others(snapshots, homes, owner, mode):
    make_sample(homes / "data")
    snapshots.create("monday")
    shutil.rmtree(homes / "data")
    (homes / "data").mkdir(mode)
    give(homes / "data", owner)
    assert snapshots.run("restore", "monday", "--overwrite").status == 3
    outcome = snapshots.run("restore", "monday", "data/thesis.tex")
    assert "data is gone, or has been made anew with other permissions; restore that, or give --to" in outcome.stderr
    assert (list((homes / "data").iterdir()), (homes / "data").stat().st_uid) == ([], owner.uid)
    (homes / "data").chmod(0o700)
    give(homes / "data", ALICE)
    assert snapshots.do("restore", "monday").startswith("restored 10 files")


def test_overwrite_keeps_hard_links_and_can_be_run_again(snapshots, homes):
    (homes / "first").write_text("good")
    os.link(homes / "first", homes / "second")
    snapshots.create("monday")
    (homes / "first").write_text("damaged")
    for _ in range(2):
        snapshots.do("restore", "latest", "--overwrite")
        assert ((homes / "second").read_text(), (homes / "first").samefile(homes / "second")) == ("good", True)


def test_overwrite_leaves_what_its_own_snapshot_could_not_save(snapshots, homes):
    (homes / "project").mkdir()
    (homes / "project" / "data").write_text("old")
    snapshots.create("monday")
    snapshots.server.exports.append(export(homes / "project"))
    snapshots.server.reload()
    (homes / "project" / "data").write_text("a week of work")
    assert snapshots.run("restore", "monday", "--overwrite").status == 3
    assert (homes / "project" / "data").read_text() == "a week of work"


def test_restore_holds_both_snapshots_and_goes_on_when_a_directory_vanishes(snapshots, homes, monkeypatch):
    for name in ("kept", "vanishing"):
        (homes / name).mkdir()
        (homes / name / "file").touch()
    snapshots.create("monday")
    for file in homes.glob("[kv]*/file"):
        file.unlink()
    merge = Restorer._merge

    def merging(self, workshop, root, directory, bookmark, path):
        assert not any(map(self._store.withdraw, self._store.snapshots()))
        if path.name == "vanishing":
            (homes / path).rmdir()
        return merge(self, workshop, root, directory, bookmark, path)

    monkeypatch.setattr(Restorer, "_merge", merging)
    assert "vanishing differs" in snapshots.run("restore", "monday", "--overwrite").stderr
    assert (homes / "kept" / "file").exists()


def test_restore_neither_brings_back_a_retired_home_nor_retires_one(snapshots, homes):
    make_sample(homes / "alice")
    snapshots.create("active")
    with walking.closing(os.open(homes, os.O_RDONLY)) as root:
        archive.retire(root, retired := archive.Retired("alice", ALICE.uid))
        snapshots.create("retired")
        assert (snapshots.run("restore", "active").status, (homes / "alice").exists()) == (3, False)
        archive.bring_back(root, retired)
        assert (snapshots.run("restore", "retired").status, archive.list_retired(root)) == (3, [])


def test_restore_follows_no_symbolic_link(snapshots, homes, tmp_path):
    make_sample(homes / "alice" / "thesis")
    snapshots.create("monday")
    shutil.rmtree(homes / "alice" / "thesis")
    (homes / "alice" / "thesis").symlink_to(tmp_path)
    assert snapshots.run("restore", "monday", "--overwrite").status == 3
    assert snapshots.run("restore", "monday", "alice/thesis/nil").status == 1
    assert list(tmp_path.iterdir()) == []


def test_later_snapshot_stores_only_the_directory_that_changed(snapshots, homes):
    for number in range(20):
        make_sample(homes / str(number))
    let_settle()
    assert snapshots.create("first")["changed_files"] == 200
    let_settle()
    snapshots.create("second")
    stored = snapshots.stored()
    assert snapshots.create("third")["changed_files"] == 0
    assert len(snapshots.stored() - stored) == 1
    stored = snapshots.stored()
    (homes / "7" / "chapters" / "one.tex").write_text("changed")
    assert snapshots.create("fourth")["changed_files"] == 1
    # The snapshot's entry, the directory and its three entries.
    assert len(snapshots.stored() - stored) == 5
    snapshots.do("delete", *snapshots.names())
    assert snapshots.stored() == set()


@pytest.mark.parametrize("seed", range(3))
def test_every_snapshot_stays_as_it_was_whatever_changes_and_whichever_are_deleted(snapshots, homes, monkeypatch, seed):
    # This kernel's times are fine enough, and without it nothing here would be old enough to be shared.
    monkeypatch.setattr("fusionpy.snapshots.creating._SETTLING_NANOSECONDS", 20_000_000)
    chance, expected = random.Random(seed), {}
    top, outside = homes / "top", homes.with_name(f"{homes.name}-outside")
    top.mkdir()
    outside.mkdir()

    def change(name):
        entries = sorted(top.rglob("*"))
        directory = chance.choice([top, *(each for each in entries if each.is_dir())])
        entry, away = chance.choice(entries or [None]), sorted(outside.iterdir())
        action = chance.choice(["file", "file", "directory", "directory", "write", "chmod", "move", "remove", "away"])
        if action == "directory" or entry is None:
            (directory / name).mkdir()
        elif action == "file" or (action == "write" and entry.is_dir()):
            (directory / name).write_text(name)
        elif action == "write":
            entry.write_text(name)
        elif action == "chmod":
            entry.chmod(chance.randrange(0o1000))
        elif action == "remove":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        elif action == "away":
            chance.choice(away).rename(directory / name) if away else entry.rename(outside / name)
        elif not directory.is_relative_to(entry):
            entry.rename(directory / name)

    for round in range(25):
        for step in range(chance.randrange(8)):
            change(f"{round}-{step}")
        snapshots.create(f"s{round}")
        expected[f"s{round}"] = describe(top)
        if chance.random() < 0.4:
            snapshots.do("delete", doomed := chance.choice(list(expected)))
            del expected[doomed]
    for name, described in expected.items():
        snapshots.do("restore", name, "top", "--to", outside / f"copy-{name}")
        assert describe(outside / f"copy-{name}") == described, name
    snapshots.do("delete", *expected)
    assert snapshots.stored() == set()


def test_tree_deeper_than_any_path_is_kept_restored_and_deleted(snapshots, homes):
    script = "import os\nfor _ in range(3000):\n os.mkdir('dd'); os.chdir('dd')\nopen('end', 'w').write('deep')"
    subprocess.run([sys.executable, "-c", script], cwd=homes, check=True)
    snapshots.create("deep")
    subprocess.run(["rm", "-r", homes / "dd"], check=True)
    snapshots.do("restore", "deep")
    found = subprocess.run(["find", homes / "dd", "-name", "end", "-printf", "%d %s"], capture_output=True, check=True)
    assert found.stdout == b"3000 4"
    snapshots.do("delete", "deep")


def test_user_with_too_many_extended_attributes_spoils_nobody_elses_snapshot(snapshots, homes):
    (homes / "crowded").write_text("text")
    for number in range(300):
        os.setxattr(homes / "crowded", f"user.{number:0240}", b"")
    outcome = snapshots.run("create", "--name", "monday")
    assert (outcome.status, "crowded has too many extended attributes" in outcome.stderr) == (0, True)
    snapshots.do("restore", "monday", "crowded", "--to", homes / "copy")
    assert (homes / "copy").read_text() == "text"


def test_stored_files_are_nobodys_and_in_no_directory_quota(snapshots, homes):
    make_sample(homes / "alice")
    homes.chmod(0o2777)
    os.chown(homes, ALICE.uid, ALICE.gid)
    with walking.closing(os.open(homes, os.O_RDONLY)) as root:
        projects.label_tree(root, 77)
        snapshots.create("before")
        projects.label_tree(root, 78)
    (homes / "alice" / "nil").write_text("more")
    snapshots.create("after")
    for path in snapshots.stored():
        status = path.lstat()
        assert (status.st_uid, status.st_gid, status.st_mode & 0o6000) == (0, 0, 0)
        if not path.is_symlink():
            with walking.closing(os.open(path, os.O_RDONLY)) as stored:
                assert projects.project_in(stored, 0) == 0
    shutil.rmtree(homes / "alice")
    snapshots.do("restore", "before")
    with walking.closing(os.open(homes / "alice" / "sparse", os.O_RDONLY)) as restored:
        assert projects.project_in(restored, 0) == 78


def test_data_under_a_write_delegation_is_recalled_first(snapshots, homes, new_client):
    (homes / "file").write_text("old")
    let_settle()
    snapshots.create("first")
    client = new_client(snapshots.server, backchannel=True)
    handle = client.handle(homes / "file")
    stateid = delegate(client, handle, Share.WRITE)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        taking = pool.submit(snapshots.create, "second")
        assert next_recall(client) == (handle, stateid)
        client.on(handle, ops.write(0, b"new", stateid), ops.delegreturn(stateid)).checked()
        taking.result()
    snapshots.do("restore", "second", "file", "--to", homes / "copy")
    assert (homes / "copy").read_text() == "new"


def test_snapshot_ends_where_the_export_does(start_server, homes, attach):
    for name in ("inner", "own"):
        (homes / name).mkdir()
        (homes / name / "file").touch()
    attach("-t", "tmpfs", "none", homes / "mounted")
    (homes / "mounted" / "file").touch()
    snapshots = Snapshots(start_server(homes, export(homes / "inner")), homes)
    Snapshots(snapshots.server, homes / "inner").create("its-own")
    outcome = snapshots.run("create", "--name", "outer")
    assert outcome.stderr == "".join(
        f"fusionpy: {homes / name} is another export or a mount, and is not in this snapshot\n"
        for name in ("inner", "mounted")
    )
    snapshots.do("restore", "outer", "--to", copy := homes.with_name(f"{homes.name}-copy"))
    assert set(describe(copy)) == {".", "own", "own/file"}


def test_list_restore_and_delete_need_no_server(snapshots, homes):
    (homes / "file").write_text("text")
    assert snapshots.do("list") == f"{homes} has no snapshots\n"
    name = json.loads(snapshots.do("create", "--json"))["name"]
    snapshots.server.stop()
    assert "no server is running" in snapshots.run("create").stderr
    heading, row = (line.split() for line in snapshots.do("list").splitlines())
    assert heading == ["NAME", "TAKEN", "BY", "FILES", "SIZE", "CHANGED"]
    assert (row[0], row[3:]) == (name, ["command", "1", "4B", "1"])
    (homes / "file").unlink()
    snapshots.do("restore", "latest")
    assert (homes / "file").read_text() == "text"
    assert snapshots.do("delete", "latest") == f"deleted {name}\n"


def test_mistakes_are_named_and_change_nothing(snapshots, homes):
    (homes / "directory").mkdir()
    snapshots.create("monday")
    stored = snapshots.stored()
    for arguments, status, text in (
        (["create", "--name", "monday"], 1, "there is a snapshot named monday already"),
        (["create", "--name", "../up"], 2, "a name is up to 64 letters"),
        (["create", "--name", "latest"], 2, "stands for the newest"),
        (["delete", "monday", "tuesday"], 1, "no snapshot named tuesday"),
        (["restore", "monday", "missing"], 1, "the snapshot monday has no missing"),
        (["restore", "monday", "../other"], 2, "is not inside"),
        (["restore", "monday", ""], 2, "PATH is empty"),
        (["restore", "monday", "--to", homes / "directory"], 1, "exists; give --to a new path"),
        (["restore", "monday", "--to", homes / "no" / "such"], 1, "there is no directory"),
        (["restore", "monday", "--link-dest", homes], 2, "--link-dest needs --to"),
    ):
        outcome = snapshots.run(*arguments)
        assert (outcome.status, text in outcome.stderr, outcome.stderr.count("\n")) == (status, True, 1), outcome
    assert (
        f"it is no export; give one of {homes}" in Snapshots(snapshots.server, homes / "directory").run("create").stderr
    )
    assert (snapshots.stored(), list((homes / "directory").iterdir())) == (stored, [])


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [("ext4", [], "snapshots need XFS"), ("xfs", ["-m", "reflink=0"], "snapshots need reflink")],
)
def test_volume_that_cannot_have_snapshots_is_named(tmp_path, kind, options, cause):
    with loop_volume(tmp_path, kind, options=options) as volume:
        assert cause in fusionpy("snapshot", "create", volume).stderr
        (settings := tmp_path / "fusionpy.toml").write_text(
            f'[[export]]\npath = "{volume}"\nsnapshots = {{ daily = 7 }}\n'
        )
        outcome = fusionpy("config", "check", settings)
        assert (outcome.status, cause in outcome.stderr, "line 3" in outcome.stderr) == (1, True, True), outcome


def test_store_that_a_local_user_has_made_is_not_used(snapshots, homes):
    (homes / STORE).mkdir(0o700)
    give(homes / STORE, BOB)
    assert f"{STORE} is not the server's alone" in snapshots.run("create").stderr
    assert list((homes / STORE).iterdir()) == []
