"""Snapshots as Windows' Previous Versions."""

import os
import re
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support.acls import write_acl
from support.admin import eventually
from support.audit import having, read_log
from support.client.rpc import ALICE, BOB
from support.server import export
from support.smb import SmbClient
from support.snapshots import STORE, Snapshots, give
from support.volumes import loop_volume

from fusionpy.smb.daemon import is_alive

pytestmark = pytest.mark.transports("tcp")


@pytest.fixture
def server():
    """Each test has its own."""


@pytest.fixture
def home(directory):
    (home := directory / "alice").mkdir(0o755)
    (home / "thesis").write_text("first")
    give(home, ALICE)
    return home


def take(server, directory, name):
    """Return its label."""
    Snapshots(server, directory).create(name)
    return labels(SmbClient(server, "data"), "")[0]


def label_of(seconds):
    return time.strftime("@GMT-%Y.%m.%d-%H.%M.%S", time.gmtime(seconds))


def labels(client, path):
    """The newest first."""
    said = client.attempt(f'allinfo "{path}"').stderr.decode()
    assert "attributes:" in said
    return re.findall(r"^@GMT-\S+$", said, re.MULTILINE)


def view_of(server):
    mounts = Path(f"/proc/{server.pid}/mounts").read_text().splitlines()
    (smbd,) = psutil.Process(server.pid).children()
    run = os.path.dirname(next(word for word in smbd.cmdline() if word.startswith("--configfile=")).partition("=")[2])
    return [Path(line.split()[1]) for line in mounts if line.startswith(f"fusionpy-versions {run}/")]


def test_a_user_gets_old_versions_and_cannot_change_them(start_smb, directory, home, tmp_path):
    large = os.urandom(3 << 20)
    (home / "large").write_bytes(large)
    (home / "many").mkdir()
    for number in range(60):
        (home / "many" / str(number)).touch()
    os.setxattr(home / "thesis", "user.DosStream.tags:$DATA", b"red\0")
    os.utime(home / "thesis", (10**9, 10**9))
    server = start_smb(export(directory, smb="data"))
    alice = SmbClient(server, "data")
    assert labels(alice, "alice/thesis") == []
    before = time.time()
    first = take(server, directory, "first")
    assert label_of(before) <= first <= label_of(time.time())
    (home / "thesis").write_text("second")
    (home / "large").unlink()
    eventually(lambda: label_of(time.time()) > first)
    second = take(server, directory, "second")
    (home / "thesis").write_text("live")

    assert labels(alice, "alice/thesis") == [second, first]
    assert [alice.read(f"{label}/alice/thesis") for label in (first, second)] == [b"first", b"second"]
    assert alice.read(f"{first}/alice/large") == large
    assert alice.read(f"{first}/alice/thesis:tags") == b"red"
    assert alice.names(first) == {"alice"}
    assert alice.names(f"{first}/alice/many") == set(map(str, range(60)))
    assert " 2001" in alice.run(f"ls {first}/alice/thesis")
    assert alice.error(f"get {second}/alice/large -") == "OBJECT_NAME_NOT_FOUND"

    (local := tmp_path / "local").write_text("changed")
    old = f"{first}/alice/thesis"
    changes = f"put {local} {old}; put {local} {old}.new; del {old}; rename {old} alice/moved; mkdir {first}/alice/new"
    alice.attempt(f"{changes}; hardlink {old} alice/linked; setmode {old} +h; rename alice/thesis {old}.moved")
    assert alice.read(old) == b"first"
    assert alice.names(f"{first}/alice") == {"thesis", "large", "many"}
    assert (sorted(os.listdir(home)), (home / "thesis").read_text()) == (["many", "thesis"], "live")

    Snapshots(server, directory).do("delete", "first")
    assert labels(alice, "alice/thesis") == [second]
    assert alice.error(f"get {old} -") is not None


def test_a_read_only_share_follows_an_old_link_but_not_into_the_store(start_smb, directory, home):
    (home / "link").symlink_to("thesis")
    (home / "into-store").symlink_to(f"../{STORE}/format")
    server = start_smb(export(directory, smb="data"))
    old = f"{take(server, directory, 'monday')}/alice"
    (home / "thesis").write_text("live")
    server.exports[0]["read_only"] = True
    server.reload()
    alice = SmbClient(server, "data")
    assert alice.read(f"{old}/link") == b"first"
    assert alice.error(f"get {old}/into-store -") == "OBJECT_NAME_NOT_FOUND"
    assert alice.error("get alice/into-store -") == "ACCESS_DENIED"


def test_a_user_reads_only_what_they_could_read_then_and_can_reach_now(start_smb, directory, home, tmp_path):
    for name in ("private", "shared", "closed-later"):
        (home / name).write_text(name)
    give(home, ALICE)
    (home / "private").chmod(0o600)
    write_acl(home / "shared", "access", f"u::rw-,u:{BOB.uid}:r--,g::---,m::r--,o::---")
    log = tmp_path / "log"
    shared = export(directory, smb="data", audit="all")
    server = start_smb(shared, users=("alice", "bob"), audit={"directory": str(log)})
    alice, bob = SmbClient(server, "data"), SmbClient(server, "data", "bob")
    old = f"{take(server, directory, 'monday')}/alice"
    (home / "private").chmod(0o644)
    (home / "closed-later").chmod(0o600)

    assert bob.read(f"{old}/shared") == b"shared"
    assert bob.read("alice/thesis") == b"first"
    assert alice.read(f"{old}/closed-later") == b"closed-later"
    assert bob.error(f"get {old}/closed-later -") == "ACCESS_DENIED"
    assert bob.error(f"get {old}/private -") == "ACCESS_DENIED"
    home.chmod(0o700)
    eventually(lambda: bob.error(f"ls {old}/*"))
    assert alice.read(f"{old}/thesis") == b"first"
    assert bob.error(f"get {old}/thesis -") is not None

    # Nor does anyone get at them on the server, round the export's rules.
    (view,) = view_of(server)
    assert os.listdir(view) == []
    settings = (view.parent / "smb.conf").read_text()
    with pytest.raises(PermissionError):
        os.listdir(re.search("shadow:snapdir = (.*)", settings)[1])

    server.stop()
    records, then = read_log(log), home / ".snapshot" / "monday"
    opens = having(records, event="open", protocol="smb", user="bob", address="127.0.0.1", access="read")
    assert [record["path"] for record in opens][:2] == [f"{then}/shared", f"{home}/thesis"]
    assert having(records, event="denied", user="bob", path=then / "closed-later", result="ACCESS")
    assert having(records, event="denied", user="bob", path=then / "thesis", result="ACCESS")
    assert not having(records, path=home / "closed-later") + having(records, event="lost")


def test_the_view_holds_no_volume_and_outlasts_a_kill(start_smb, directory, open_volume, new_directory):
    with loop_volume(directory) as volume:
        (volume / "file").write_text("old")
        server = start_smb(export(volume, smb="data"), export(new_directory(open_volume), smb="other"))
        old = f"{take(server, volume, 'first')}/file"
        (smbd,) = psutil.Process(server.pid).children()
        server.kill()
        eventually(lambda: not is_alive(smbd))
        server.start()
        assert SmbClient(server, "data").read(old) == b"old"

        del server.exports[0]
        server.reload()
        eventually(lambda: subprocess.run(["umount", "--quiet", volume], capture_output=True).returncode == 0)
        subprocess.run(["mount", "--types=tmpfs", "none", volume], check=True)
    (view,) = view_of(server)
    server.stop()
    assert str(view) not in Path("/proc/mounts").read_text()
