"""What SMB clients do, in the audit log."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest
from support.admin import eventually
from support.audit import having, read_log, run_audit, wait_for_record
from support.client import ops
from support.client.constants import MIB
from support.client.rpc import ALICE, BOB, PATIENCE
from support.disks import fill
from support.server import export
from support.smb import SmbClient
from support.volumes import loop_volume

pytestmark = pytest.mark.transports("tcp")

# As a Mac sends them.
NEWLINE, BAR, ABOVE = "\uf00a", "\uf027", "\uf024"


@pytest.fixture
def server():
    """Each test has its own."""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def serve(start_smb, directory, log):
    def serve(level="changes", log=log, others=(), options=(), **audit):
        shared = export(directory, smb="data", audit=level, **dict(options))
        return start_smb(shared, *others, audit={"directory": str(log)} | audit)

    return serve


def deeds(log, directory):
    """Samba also sets times and DOS attributes by itself, and when it does depends on its version."""
    return [
        (record["event"], record["result"], os.path.relpath(record["path"], directory))
        for record in having(read_log(log), protocol="smb")
        if record["event"] != "times" and record.get("key") != "user.DOSATTRIB"
    ]


@contextlib.contextmanager
def session(client, *options):
    """An smbclient that takes its commands from its input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(client.command(*options), **pipes, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_removal_by_smb_and_one_by_nfs_are_in_one_verified_chain(serve, new_client, directory, log):
    for name in ("by-smb", "by-nfs"):
        (directory / name).touch()
    os.chown(directory / "by-smb", ALICE.uid, ALICE.gid)
    server = serve()
    SmbClient(server, "data").run("del by-smb", "--netbiosname=laptop")
    wait_for_record(log, event="remove")
    client = new_client(server)
    client.on(client.handle(directory), ops.remove("by-nfs"), user=BOB).checked()

    by_smb, by_nfs = having(read_log(log), event="remove")
    who = {"user": "alice", "uid": ALICE.uid, "address": "127.0.0.1", "client_host": "laptop"}
    assert having([by_smb], protocol="smb", result="OK", export=directory, path=directory / "by-smb", format=1, **who)
    assert having([by_nfs], protocol=None, user="bob", path=directory / "by-nfs")
    assert run_audit(log, "--verify").returncode == 0
    assert json.loads(run_audit(log, "--json", "--protocol", "nfs").stdout) == by_nfs
    shown = run_audit(log, "--protocol", "SMB", "--user", "alice", "--client", "laptop", "--path", directory).stdout
    assert f" remove alice 127.0.0.1 OK {directory}/by-smb protocol=smb " in shown
    summaries = run_audit(log, "--summary", "--event", "remove").stdout.splitlines()
    assert summaries[0].startswith(f"alice removed {directory}/by-smb from laptop (127.0.0.1) by SMB at ")
    assert summaries[1].startswith(f"bob removed {directory}/by-nfs from ")


def test_changes_and_denials_are_recorded_and_reads_once_a_reload_asks_for_them(serve, directory, log, tmp_path):
    (directory / "closed").mkdir(0o700)
    (directory / "secret").touch(0o600)
    (local := tmp_path / "local").write_text("text")
    server = serve()
    alice = SmbClient(server, "data")
    alice.run(f"mkdir d; put {local} d/a; get d/a -; put {local} d/a; rename d/a d/b; hardlink d/b c; del d/b; rmdir d")
    alice.attempt("get missing -; get secret -; get closed/file -; mkdir closed")
    server.exports[0]["audit"] = "all"
    server.reload()
    eventually(lambda: alice.error("get c -; ls") is None)
    server.stop()

    assert deeds(log, directory) == [
        ("create", "OK", "d"),
        ("create", "OK", "d/a"),
        ("open", "OK", "d/a"),
        ("truncate", "OK", "d/a"),
        ("open", "OK", "d/a"),
        ("rename", "OK", "d/b"),
        ("link", "OK", "c"),
        ("remove", "OK", "d/b"),
        ("remove", "OK", "d"),
        ("denied", "REFUSED", "secret"),
        ("denied", "ACCESS", "closed/file"),
        ("create", "EXIST", "closed"),
        ("open", "OK", "c"),
    ]
    records = read_log(log)
    assert [record["access"] for record in having(records, event="open")] == ["read-write", "read-write", "read"]
    assert having(records, event="rename", source=directory / "d/a")
    assert having(records, event="create", path=directory / "d", type="folder")
    assert run_audit(log, "--verify").returncode == 0


def test_no_name_forges_or_hides_a_record(serve, directory, log):
    server = serve(options={"homes": True, "home_skeleton": False})
    alice = SmbClient(server, "data")
    forged = f"a{NEWLINE}x{BAR}unlinkat{BAR}ok{BAR}b{NEWLINE} +{ABOVE}{NEWLINE}c"
    real = "a\nx|unlinkat|ok|b\n +>\nc"
    # With its prefix, an entry about this is longer than a line of Samba's.
    deep = Path(*["d" * 250] * 15)
    (directory / deep).mkdir(parents=True)
    (directory / deep).chmod(0o777)
    alice.write(forged, b"")
    alice.write(f"{forged}:stream", b"")
    alice.run(f'rename "{forged}" {deep}/x; rename {deep}/x {deep}/y')
    server.stop()

    records, escaped = read_log(log), real.replace("\n", "\\x0a")
    assert having(records, event="create", protocol="smb", user="alice", path=directory / "alice", reason="home folder")
    assert [(record["source"], record["path"]) for record in having(records, event="rename")] == [
        (f"{directory}/{escaped}", f"{directory}/{deep}/x"),
        (f"{directory}/{deep}/x", f"{directory}/{deep}/y"),
    ]
    # Below the module that maps these characters, Samba has the real name, and so it cannot be told from the key.
    assert having(records, event="xattr", path=None, names=f"{directory}/{escaped}|user.DosStream.stream:$DATA")
    assert "user.DosStream" in run_audit(log, "--event", "xattr", "--path", directory / real).stdout
    assert not having(records, event="remove") + having(records, event="lost")
    assert "unlinkat" not in server.log


def test_only_root_can_learn_the_secret_of_the_entries(serve):
    (smbd,) = psutil.Process(serve().pid).children()
    settings = Path(next(word for word in smbd.cmdline() if word.startswith("--configfile=")).partition("=")[2])
    assert "full_audit:prefix" in settings.read_text()
    assert (settings.stat().st_uid, settings.stat().st_mode) == (0, 0o100600)


def test_only_an_smbd_that_is_killed_leaves_a_gap(serve, directory, log, open_volume, new_directory):
    (closed := new_directory(open_volume)).chmod(0o700)
    server = serve(others=[export(closed, smb="closed", audit="all")])
    assert SmbClient(server, "closed").error() is not None
    with session(SmbClient(server, "data")) as client:
        client.stdin.write(b"mkdir early\n")
        wait_for_record(log, event="create")
        server.restart()
    assert run_audit(log, "--verify").returncode == 0

    with session(SmbClient(server, "data")) as client:
        client.stdin.write(b"mkdir made\n")
        wait_for_record(log, event="create", path=directory / "made")
        (smbd,) = psutil.Process(server.pid).children()
        next(each for each in smbd.children() if any(c.raddr for c in each.net_connections("tcp"))).kill()
        wait_for_record(log, event="lost", protocol="smb")
    verdict = run_audit(log, "--verify")
    assert verdict.returncode == 4
    assert "the smbd of 127.0.0.1 ended abruptly" in verdict.stdout


@pytest.fixture
def small_disk(tmp_path):
    with loop_volume(tmp_path, "ext4", 16 * MIB) as disk:
        yield disk


def make_failing(server, client, disk, directory):
    fill(disk / "filler")
    here = client.handle(directory)
    for number in range(5000):
        if server.counters()["audit_is_failing"]:
            return
        client.on(here, ops.create(f"{number:0200}"))
    raise AssertionError("the log never failed")


def test_on_a_full_disk_an_audited_share_waits_and_nothing_is_lost(
    small_disk, serve, new_client, directory, open_volume, new_directory
):
    log = small_disk / "log"
    server = serve(log=log, others=[export(new_directory(open_volume), smb="free")])
    with session(SmbClient(server, "data")) as client:
        client.stdin.write(b"mkdir first\n")
        wait_for_record(log, event="create")
        make_failing(server, new_client(server), small_disk, directory)
        client.stdin.write(b"".join(b"mkdir smb%d\n" % number for number in range(50)))
        client.stdin.close()
        SmbClient(server, "free").write("file", b"text")
        assert len(list(directory.glob("smb*"))) <= 2
        (small_disk / "filler").unlink()
        assert client.wait(PATIENCE) == 0
    server.stop()
    assert len(having(read_log(log), event="create", protocol="smb")) == 51
    assert run_audit(log, "--verify").returncode == 0


def test_on_a_full_disk_the_other_policy_goes_on_and_counts_what_is_lost(small_disk, serve, new_client, directory):
    log = small_disk / "log"
    server = serve(log=log, on_failure="continue", queue_size="4KiB")
    make_failing(server, new_client(server), small_disk, directory)
    SmbClient(server, "data").run(";".join(f"mkdir {number:s>200}" for number in range(100)))
    (small_disk / "filler").unlink()
    server.stop()
    records = read_log(log)
    lost = sum(record["count"] for record in having(records, event="lost"))
    assert len(having(records, event="create", protocol="smb")) < 100
    assert len(having(records, event="create")) + lost == len(os.listdir(directory))
    assert run_audit(log, "--verify").returncode == 4
