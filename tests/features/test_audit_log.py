"""The audit log across time, restarts, crashes and a full disk."""

import contextlib
import json
import os
import re
import stat
import subprocess
from datetime import UTC, datetime, timedelta

import click
import pytest
from support.admin import Admin, eventually
from support.audit import having, log_files, read_log, run_audit, wait_for_log, wait_for_record, write_log
from support.client import ops
from support.client.constants import MIB, Op, Share, Status
from support.client.delegations import persist
from support.client.gss import log_in
from support.client.rpc import ALICE, BOB, Disconnected, User
from support.client.xdr import bitmap, u32
from support.disks import Disk
from support.server import export
from support.volumes import frozen, loop_volume

from fusionpy.audit.records import Record

pytestmark = pytest.mark.transports("tcp")


@pytest.fixture
def server():
    """Each test has its own."""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def root(volume, new_directory):
    root = new_directory(volume)
    (root / "file").write_bytes(b"0123456789")
    return root


@pytest.fixture
def serve(start_server, root, log):
    def serve(root=root, directory=log, lease=90, others=(), embedded=True, **audit):
        settings = {"audit": {"directory": str(directory)} | audit, "lease": lease, "embedded": embedded}
        return start_server(export(root, audit="all"), *others, **settings)

    return serve


@pytest.fixture
def small_disk(tmp_path):
    with loop_volume(tmp_path, "ext4", 16 * MIB) as disk:
        yield disk


def fill(disk):
    with open(disk / "filler", "wb", buffering=0) as filler:
        for size in (MIB, 4096):
            with contextlib.suppress(OSError):
                for _ in range(4096):
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)
    assert os.statvfs(disk).f_bavail == 0


def verification(log, *options):
    result = run_audit(log, "--verify", *options)
    return result.returncode, result.stdout


def test_counts_are_written_periodically_at_lease_expiry_and_at_shutdown(serve, new_client, root, log):
    server = serve(interval_seconds=1, lease=1)
    client = new_client(server)
    opened = client.open(client.handle(root), "file", Share.READ)
    client.on(opened.handle, ops.read(0, 3, opened.stateid)).checked()
    wait_for_log(log, lambda records: client.run() and having(records, event="io", reason="interval", bytes_read=3))
    client.on(opened.handle, ops.read(0, 4, opened.stateid)).checked()
    wait_for_record(log, event="close", reason="lease expired", path=root / "file")
    opened = client.open(client.handle(root), "file")
    client.on(opened.handle, ops.write(0, b"12345", opened.stateid)).checked()
    server.stop()
    records = read_log(log)
    assert [(each["event"], each.get("reason")) for each in records[-2:]] == [("close", "shutdown"), ("stop", None)]
    assert [sum(each.get(field, 0) for each in records) for field in ("bytes_read", "bytes_written")] == [7, 5]


def test_the_chain_holds_across_rotation_restarts_and_a_crash(serve, new_client, root, log):
    server = serve(rotate_size="4KiB", embedded=False)
    client = new_client(server)
    here = client.handle(root)
    for number in range(30):
        client.on(here, ops.create(f"directory-{number}")).checked()
    server.stop()
    (anchor,) = re.findall(r"head is (\S+)", server.log)
    assert verification(log, "--anchor", anchor) == (0, f"The log is intact: 32 records, head {anchor}\n")
    assert len(log_files(log)) > 2
    assert max(file.stat().st_size for file in log_files(log)) < 5 << 10
    assert {stat.S_IMODE(path.stat().st_mode) for path in log.iterdir()} == {0o600}
    assert stat.S_IMODE(log.stat().st_mode) == 0o700

    server.start()
    server.kill()
    torn_file = log_files(log)[-1]
    left = torn_file.read_bytes() + b'{"format":1,"sequ'
    torn_file.write_bytes(left)
    server.start()
    assert "17 bytes of a torn line" in server.log
    assert torn_file.read_bytes() == left
    starts = having(read_log(log), event="start")
    assert [(each.get("unclean"), each.get("torn_bytes")) for each in starts] == [(None, None)] * 2 + [(True, 17)]
    status, text = verification(log, "--anchor", anchor)
    assert (status, "did not stop cleanly" in text, "Fault" in text) == (4, True, False)


def test_retention_bounds_a_busy_log_whose_records_name_the_client(serve, new_client, root, log):
    server = serve(retention_size="1MiB", embedded=False)
    client = new_client(server, establish=False)
    client.owner = b"Linux NFSv4.2 ws7\x1b"
    here = client.establish().handle(root)
    for _ in range(1200):
        client.on(here, ops.create("d" * 250), ops.putfh(here), ops.remove("d" * 250)).checked()
    # Eight files make up the size, and the newest has only begun.
    eventually(lambda: len(log_files(log)) <= 9)
    server.stop()
    assert sum(file.stat().st_size for file in log_files(log)) >= MIB
    assert {record["client_host"] for record in having(read_log(log), event="remove")} == {r"ws7\x1b"}
    status, text = verification(log)
    assert (status, "Retention removed the records through" in text) == (0, True)
    assert having(read_log(log), event="prune")[-1]["removed_through"] in server.log
    assert run_audit(log, "--path", root / "untouched").returncode == 0


def test_a_reload_changes_the_retention_and_nothing_else(serve, log):
    write_log(log, [Record(time=datetime.now(UTC) - timedelta(days=9), event="stop") for _ in range(2)], 1)
    server = serve()
    server.settings["audit"]["retention"] = "7d"
    server.reload()
    eventually(lambda: log_files(log)[0].name == "audit-00000002.jsonl")
    server.settings["audit"]["on_failure"] = "continue"
    with pytest.raises(click.ClickException, match="audit: cannot change while the server runs"):
        server.reload()


def test_retention_frees_a_full_disk(small_disk, serve, new_client, root):
    log, long_ago = small_disk / "log", datetime.now(UTC) - timedelta(days=9)
    write_log(log, [Record(time=long_ago, event="stop", reason="x" * MIB) for _ in range(3)])
    serve(directory=log).stop()
    fill(small_disk)
    client = new_client(serve(directory=log, retention="7d"))
    eventually(lambda: log_files(log)[0].name == "audit-00000003.jsonl")
    persist(lambda: client.on(client.handle(root), ops.create("made"))).checked()
    assert verification(log)[0] == 0


def test_no_record_goes_to_a_file_that_was_removed(serve, new_client, root, log):
    server = serve()
    client = new_client(server)
    log_files(log)[0].unlink()
    client.on(client.handle(root), ops.create("made")).checked()
    assert wait_for_record(log, event="create")["sequence"] == 2
    assert "something else has moved or changed" in server.log


def test_paths_are_known_after_a_reboot(serve, new_client, tmp_path, log):
    with loop_volume(tmp_path, size=320 * MIB) as disk:
        (disk / "a").mkdir()
        for name in ("listed", "renamed"):
            (disk / "a" / name).touch()
        server = serve(disk)
        client = new_client(server)
        top, directory = client.handle(disk), client.handle(disk / "a")
        handles = {entry.name: entry.attributes["filehandle"] for entry in client.entries(directory, "filehandle")}
        (disk / "a/looked-up").touch()
        handles[b"looked-up"] = client.lookup(directory, "looked-up")
        client.on(directory, ops.savefh(), ops.rename("renamed", "new")).checked()
        client.on(top, ops.savefh(), ops.rename("a", "b")).checked()

        def paths_after_reboot():
            subprocess.run(["umount", disk], check=True)
            subprocess.run(["mount", "-o", "loop", tmp_path / "xfs.img", disk], check=True)
            server.start()
            client.reconnect()
            client.establish()
            for handle in (handles[b"looked-up"], handles[b"listed"], handles[b"renamed"], directory):
                client.on(handle, ops.setattr(mode=0o700)).checked()
            server.stop()
            return [(each.get("path"), each["file_id"]) for each in read_log(log)[-5:-1]]

        server.stop()
        paths = [disk / "b" / name for name in ("looked-up", "listed", "new", "")]
        assert paths_after_reboot() == (expected := [(str(path), path.stat().st_ino) for path in paths])
        # With its memory gone, the server has only the kernel, which always knows a directory's path.
        (log / "known-names").write_bytes(b"damaged")
        assert paths_after_reboot() == [(None, file_id) for _, file_id in expected[:3]] + expected[3:]


def change_until_held_back(client, here):
    """Return the number of directories that were made."""
    made = 0
    while (reply := client.on(here, ops.create(f"{made:0200}"))).status == Status.OK:
        made += 1
        assert made < 5000, "nothing was held back"
    assert reply.status == Status.DELAY
    return made


def test_on_a_full_disk_audited_operations_wait_and_nothing_is_lost(
    small_disk, serve, new_client, root, volume, new_directory
):
    log, unaudited = small_disk / "log", new_directory(volume)
    server = serve(directory=log, others=[unaudited])
    client = new_client(server)
    here, file = client.handle(root), client.handle(root / "file")
    opened = client.open(here, "file")
    (root / "file").chmod(0o600)
    fill(small_disk)
    made = change_until_held_back(client, here)
    assert "cannot write the audit log: No space left on device" in server.log
    for operation in (ops.read(0, 1, opened.stateid), ops.write(0, b"x"), ops.open(None), ops.setattr(size=0)):
        assert client.on(file, operation).status == Status.DELAY
    client.on(file, ops.access(), user=BOB).checked()
    assert (root / "file").read_bytes() == b"0123456789"
    client.on(file, ops.getattr("size"), ops.close(opened.stateid)).checked()
    client.on(client.handle(unaudited), ops.create("free")).checked()

    (small_disk / "filler").unlink()
    persist(lambda: client.on(here, ops.create("after"))).checked()
    # Stopping on a full disk uses the space that was kept back.
    wait_for_record(log, path=root / "after")
    fill(small_disk)
    made += 1 + change_until_held_back(client, client.lookup(here, "after"))
    server.stop()
    assert len(having(read_log(log), event="create")) == made == sum(path.is_dir() for path in root.rglob("*"))
    assert having(read_log(log), event="denied", path=root / "file", uid=BOB.uid, count=1)
    assert verification(log)[0] == 0


def test_on_a_full_disk_the_other_policy_goes_on_and_counts_what_is_lost(small_disk, serve, new_client, root):
    log = small_disk / "log"
    server = serve(directory=log, on_failure="continue", queue_size="4KiB")
    client = new_client(server)
    here = client.handle(root)
    fill(small_disk)
    made = 0
    while not (counters := server.counters())["audit_is_failing"] or not counters["audit_dropped"]:
        client.on(here, ops.create(f"{made:0200}")).checked()
        made += 1
    (small_disk / "filler").unlink()
    wait_for_record(log, event="lost")
    server.stop()
    lost = sum(record["count"] for record in having(read_log(log), event="lost"))
    assert len(having(read_log(log), event="create")) + lost == made
    status, text = verification(log)
    assert (status, "records were lost" in text) == (4, True)


def test_a_disk_that_hangs_holds_up_only_audited_changes(small_disk, serve, new_client, root, volume, new_directory):
    log, unaudited = small_disk / "log", new_directory(volume)
    server = serve(directory=log, others=[unaudited])
    client, other = new_client(server), new_client(server)
    here, file, second = client.handle(root), client.handle(root / "file"), client.connect()
    request = client.prepare(ops.putfh(here), ops.remove("file"), cache=True)
    opened = other.open(here, "file", Share.READ)
    with frozen(small_disk):
        original = client.send(request)
        server.wait_for(audit_held_replies=1)
        retry = client.send(request, second)
        # A change that came before the stall was noticed would be held as well.
        eventually(lambda: Admin(server).json("status")["problems"])
        assert other.on(here, ops.create("more")).status == Status.DELAY
        other.on(file, ops.read(0, 1, opened.stateid), ops.close(opened.stateid)).checked()
        other.on(other.handle(unaudited), ops.create("free")).checked()
        for pending in (original, retry):
            with pytest.raises(TimeoutError):
                pending.wait(0.1)
    assert original.wait().checked() == retry.wait()
    assert len(having(read_log(log), event="remove")) == 1
    other.on(here, ops.create("more")).checked()


def test_under_the_other_policy_a_disk_that_hangs_holds_up_nothing(small_disk, serve, new_client, root):
    log = small_disk / "log"
    client = new_client(serve(directory=log, on_failure="continue"))
    here = client.handle(root)
    with frozen(small_disk):
        for number in range(3):
            client.on(here, ops.create(str(number))).checked()
    wait_for_log(log, lambda records: len(having(records, event="create")) == 3)


def test_a_stop_acknowledges_no_change_that_it_could_not_record(small_disk, serve, new_client, root):
    server = serve(directory=small_disk / "log")
    client = new_client(server)
    here = client.handle(root)
    Disk(small_disk).cut_power()
    pending = client.send(client.prepare(ops.putfh(here), ops.remove("file")))
    server.wait_for(audit_held_replies=1, audit_is_failing=1)
    server.stop()
    with pytest.raises(Disconnected):
        pending.wait()
    assert "1 audit records were lost" in server.log


def shown(log):
    return [json.loads(line) for line in run_audit(log, "--json").stdout.splitlines()]


def test_every_kind_of_change_is_in_the_log_when_its_reply_comes(serve, new_client, root, log):
    server = serve()
    client = new_client(server)
    here, file = client.handle(root), client.handle(root / "file")
    changes = [
        ("create", here, [ops.create("made")]),
        ("rename", here, [ops.savefh(), ops.rename("made", "moved")]),
        ("remove", here, [ops.remove("moved")]),
        ("link", file, [ops.savefh(), ops.putfh(here), ops.link("second")]),
        ("permissions", file, [ops.setattr(mode=0o600)]),
        ("truncate", file, [ops.setattr(size=1)]),
        ("open", file, [ops.open(None)]),
    ]
    for event, handle, operations in changes:
        client.on(handle, *operations).checked()
        assert read_log(log)[-1]["event"] == event
    client.pipeline(([ops.putfh(here), ops.create(str(number))] for number in range(200)), 16)
    server.kill()
    assert len(having(shown(log), event="create", result="OK")) == 201


def test_a_kill_leaves_each_byte_in_exactly_one_record(serve, new_client, root, log):
    server = serve()
    client = new_client(server)
    here = client.handle(root)
    (root / "closed").write_bytes(b"0123456789")
    files = [client.open(here, name) for name in ("file", "closed")]
    for each in files:
        client.on(each.handle, ops.read(0, 7, each.stateid), ops.write(0, b"abc", each.stateid)).checked()
    checkpoint = log / "running-counts"
    eventually(lambda: checkpoint.exists() and checkpoint.read_text().count('"bytes_written":3') == 2)
    assert having(shown(log), event="io") == [], "saving the counts adds nothing to the log"
    saved = checkpoint.read_bytes()
    client.on(files[1].handle, ops.read(0, 2, files[1].stateid), ops.close(files[1].stateid)).checked()
    wait_for_record(log, event="close")
    server.kill()

    def counts(records):
        fields = ("event", "reason", "path", "user", "bytes_read", "bytes_written")
        return [tuple(map(record.get, fields)) for record in records if "bytes_read" in record]

    expected = [("close", None, f"{root}/closed", "root", 9, 3), ("io", "crash", f"{root}/file", "root", 7, 3)]
    # Each time as if the kill had come before the next checkpoint.
    for _ in range(2):
        checkpoint.write_bytes(saved)
        assert counts(shown(log)) == expected
        server.start()
        server.kill()
        assert counts(read_log(log)) == expected
    status, text = verification(log)
    assert (status, "Fault" in text) == (4, False)


def test_a_name_service_that_hangs_holds_up_no_change(start_server, new_client, name_service, root, log):
    settings = {"audit": {"directory": str(log)}, "environment": name_service.environment}
    client = new_client(start_server(export(root, audit="changes"), **settings))
    here = client.handle(root)
    client.on(here, ops.create("first"), user=ALICE).checked()
    with name_service.hanging():
        for name, user in (("second", BOB), ("third", ALICE)):
            client.on(here, ops.create(name), user=user).checked()
        named = [(each["uid"], each.get("user")) for each in having(read_log(log), event="create")]
    assert named == [(ALICE.uid, "alice"), (BOB.uid, None), (ALICE.uid, "alice")]


def test_a_flood_of_different_failures_leaves_room_for_others(serve, new_client, root, log):
    server = serve(queue_size="16KiB")
    client = new_client(server)
    here, file = client.handle(root), client.handle(root / "file")
    root.chmod(0o700)
    with server.holding_the_gil():
        for number in range(300):
            assert client.on(here, ops.lookup(str(number)), user=BOB).status == Status.ACCESS
        client.on(file, ops.read(0, 1)).checked()
    server.stop()
    assert {each["path"] for each in having(read_log(log), event="denied")} == {f"{root}/{n}" for n in range(300)}


def test_a_server_starts_on_a_full_disk_but_holds_audited_operations_back(small_disk, serve, new_client, root):
    log = small_disk / "log"
    log.mkdir(0o700)
    fill(small_disk)
    client = new_client(serve(directory=log))
    here = client.handle(root)
    assert client.on(here, ops.create("made")).status == Status.DELAY
    (small_disk / "filler").unlink()
    persist(lambda: client.on(here, ops.create("made"))).checked()
    assert wait_for_record(log, event="create")["sequence"] == 2


def test_reads_are_counted_without_the_gil(serve, new_client, root, log):
    server = serve()
    client = new_client(server)
    file = client.handle(root / "file")
    with server.holding_the_gil():
        for _ in range(3):
            client.on(file, ops.read(0, 10), ops.write(10, b"ab")).checked()
    server.stop()
    counted = [(each["bytes_read"], each["bytes_written"]) for each in having(read_log(log), event="io")]
    assert counted == [(10, 0), (20, 6)]


def test_kerberos_callers_are_named_and_the_machine_closes_for_them(
    start_server, new_client, kdc, name_service, root, log
):
    server = start_server(
        export(root, audit="all", security=["krb5p", "krb5i"]),
        audit={"directory": str(log)},
        kerberos=kdc.settings,
        environment=name_service.environment,
    )
    alice, machine = log_in(kdc, "alice", "krb5p"), log_in(kdc, "host/desk", "krb5i")
    client = new_client(server, machine, establish=False)
    client.protection = u32(1) + bitmap([]) + bitmap([Op.CLOSE])
    client.establish()
    opened = client.open(client.handle(root), "file", Share.READ, user=alice)
    client.on(opened.handle, ops.read(0, 4, opened.stateid), user=alice).checked()
    for too_weak in (alice.using("krb5"), BOB):
        assert client.on(opened.handle, ops.read(0, 4, opened.stateid), user=too_weak).status == Status.WRONGSEC
    client.close(opened)
    wait_for_record(log, event="close")
    fields = ("event", "flavor", "principal", "user", "claimed_user", "result", "bytes_read")
    assert [tuple(map(record.get, fields)) for record in having(read_log(log), path=root / "file")] == [
        ("open", "krb5p", "alice@LAB.TEST", "alice", None, "OK", None),
        ("denied", "krb5", "alice@LAB.TEST", None, None, "WRONGSEC", None),
        ("denied", "sys", None, None, "bob", "WRONGSEC", None),
        ("close", "krb5p", "alice@LAB.TEST", "alice", None, "OK", 4),
    ]


def test_a_caller_whom_no_export_can_take_is_recorded(start_server, new_client, name_service, root, log):
    name_service.add_user("joiner", User(53000, 53000, tuple(range(60000, 61100))))
    settings = {"audit": {"directory": str(log)}, "identity": {"groups": "server"}}
    client = new_client(start_server(export(root, audit="changes"), environment=name_service.environment, **settings))
    assert client.on(client.handle(root), user=User(53000, 53000)).ending == (Op.PUTFH, Status.ACCESS)
    wait_for_record(log, event="denied", claimed_user="joiner", path=root)
