"""Limits by user, group, client and export.

No test here asserts a speed. At the lowest rate 1 MiB is worth 16 s, so after one such transfer the next call is
certainly held, and the counters show which calls were.
"""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import pytest
from support.client import ops
from support.client.constants import MIB, Status
from support.client.gss import log_in
from support.client.rpc import ALICE, BOB, ROOT, User
from support.client.xattr_ops import listxattrs
from support.lab.identity import eventually
from support.server import export

from fusionpy.cli.control import ask

SLOW = {"bandwidth": "64KiB/s"}
CLASS, STAFF, GUESTS = 60001, 60002, 60003


@pytest.fixture
def limited(start_server, new_client, exports, new_directory, directory):
    """A server with these limits, a client, and a file of 1 MiB in each of two exports."""

    def start(*limits, **settings):
        second = new_directory(exports.main)
        server = start_server(directory, second, limit=list(limits), **settings)
        client = new_client(server)
        for path in (directory / "file", second / "file"):
            path.write_bytes(b"x" * MIB)
            path.chmod(0o666)
        return server, client, client.handle(directory / "file"), client.handle(second / "file")

    return start


def command(server, *arguments, status=0):
    line = [sys.executable, "-m", "fusionpy", "limit", *arguments, "--state-dir", server.settings["state_dir"]]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def run_up_debt(client, handle, user=ALICE):
    assert len(client.on(handle, ops.read(0, MIB), user=user).value.data) == MIB


def held(server, client, handle, operation, user=ALICE, slot=1):
    before = server.counters()["paced_calls"]
    pending = client.send(client.prepare(ops.putfh(handle), operation, slot=slot, user=user))

    def is_held(counters):
        # On RDMA the client hands over a WRITE's data only while it waits.
        with pytest.raises(TimeoutError):
            pending.wait(0.05)
        return counters["paced_calls"] == before + 1

    server.wait_until(is_held)
    return pending


def passes(server, client, handle, user=ALICE):
    before = server.counters()["paced_calls"]
    for _ in range(2):
        assert len(client.on(handle, ops.read(0, MIB), user=user).value.data) == MIB
    return server.counters()["paced_calls"] == before


def test_a_user_has_one_allowance_on_all_clients_and_exports(limited, new_client):
    server, first, file, elsewhere = limited({"user": ALICE.uid} | SLOW)
    second = new_client(server)
    run_up_debt(first, file)
    pending = held(server, second, elsewhere, ops.read(0, MIB))
    assert server.counters()["buffers"] == 0
    assert passes(server, second, file, BOB)
    assert second.on(file, ops.getattr("size"), user=ALICE).value["size"] == MIB
    command(server, "clear", "--user", str(ALICE.uid))
    assert pending.wait().value.data == b"x" * MIB
    assert passes(server, first, file)


def test_a_crossed_mount_shares_its_exports_allowance_under_any_pseudo_path(
    start_server, new_client, volume, new_directory, attach
):
    outer, source = new_directory(volume), new_directory(volume)
    for path in (outer / "file", source / "file"):
        path.write_bytes(b"x" * MIB)
    attach("--bind", source, outer / "crossed")
    server = start_server(export(outer, cross_mounts=True, pseudo_path="/data"), limit=[{"export": str(outer)} | SLOW])
    client = new_client(server)
    file, crossed = (client.handle(Path("/data", name)) for name in ("file", "crossed/file"))
    run_up_debt(client, file, ROOT)
    held(server, client, crossed, ops.read(0, MIB), ROOT)
    client.disconnect()
    server.stop()


@pytest.mark.transports("tcp")
def test_a_limit_on_all_of_ipv6_holds_no_ipv4_client(limited):
    server, client, file, _ = limited({"client": "::/0"} | SLOW, bind=["127.0.0.1", "::1"])
    assert passes(server, client, file)
    client.reconnect(listener=1)
    run_up_debt(client, file)
    held(server, client, file, ops.read(0, MIB))
    client.disconnect()
    server.stop()


def test_a_large_write_gives_up_its_buffer_while_it_waits(limited, directory):
    server, client, file, _ = limited({"user": "*"} | SLOW)
    run_up_debt(client, file)
    pending = held(server, client, file, ops.write(0, b"y" * MIB))
    server.wait_for(buffers=0)
    server.terminate()
    assert pending.wait().value.count == MIB
    assert server.wait() == 0
    assert (directory / "file").read_bytes() == b"y" * MIB


@pytest.mark.transports("tcp")
def test_a_turn_too_far_off_is_refused_and_changes_nothing(limited, directory):
    server, client, file, _ = limited({"user": "*"} | SLOW)
    run_up_debt(client, file)
    held(server, client, file, ops.read(0, MIB))
    assert client.on(file, ops.write(0, b"y"), user=ALICE).status == Status.DELAY
    assert (directory / "file").read_bytes() == b"x" * MIB
    client.disconnect()
    server.stop()


@pytest.mark.transports("tcp")
def test_no_call_waits_with_a_large_buffer(limited):
    server, client, file, _ = limited({"user": ALICE.uid} | SLOW, {"user": BOB.uid, "operations": 1})
    assert client.on(file, ops.read(0, MIB), ops.read(0, 1), user=ALICE).status == Status.DELAY
    assert client.on(file, ops.read(0, MIB), ops.write(0, bytes(MIB // 2)), user=ALICE).status == Status.DELAY
    pending = [client.send(client.prepare(ops.putfh(file), listxattrs(), slot=n, user=BOB)) for n in range(1, 17)]
    server.wait_until(lambda counters: counters["paced_calls"] >= len(pending) - 2)
    server.wait_for(buffers=0)
    assert server.counters()["requests"] > 0
    server.stop()


@pytest.mark.transports("tcp")
def test_machines_do_not_share_an_allowance(limited, kdc):
    server, client, file, _ = limited({"user": "*"} | SLOW, kerberos=kdc.settings)
    first, second = (log_in(kdc, f"host/node{number}.lab.test", "krb5") for number in (1, 2))
    run_up_debt(client, file, first)
    run_up_debt(client, file, second)
    assert server.counters()["paced_calls"] == 0
    held(server, client, file, ops.read(0, 1), user=first)
    server.stop()


@pytest.mark.transports("tcp")
def test_the_narrowest_limit_of_a_kind_applies(limited):
    exempt = [{"user": "root"}, {"client": "127.0.0.0/31"}]
    server, client, file, _ = limited({"user": "*"} | SLOW, {"client": "127.0.0.0/8"} | SLOW, *exempt)
    assert passes(server, client, file, User(0, 0))
    run_up_debt(client, file, ALICE)
    run_up_debt(client, file, BOB)
    held(server, client, file, ops.read(0, 1))

    client.connection = client.connect(source="127.0.0.2")
    run_up_debt(client, file, User(0, 0))
    held(server, client, file, ops.read(0, 1), user=User(2000, 2000), slot=2)
    client.connection = client.connect(source="127.0.0.3")
    run_up_debt(client, file, User(0, 0))
    server.stop()


@pytest.mark.transports("tcp")
def test_an_export_is_limited_live_for_everyone_together(limited, directory):
    server, client, file, elsewhere = limited()
    assert command(server, "list") == "There are no limits.\n"
    assert passes(server, client, file)
    shown = command(server, "set", "--export", str(directory), "--bandwidth", "64k")
    assert shown == f"export {directory}: 0.0625 MiB/s (set by command)\n"
    run_up_debt(client, file, ALICE)
    pending = held(server, client, file, ops.read(0, 1), user=BOB)
    assert passes(server, client, elsewhere)
    command(server, "set", "--export", str(directory), "--operations", "100000", "--bandwidth", "none")
    assert pending.wait().value.data == b"x"
    subject = {"user": None, "client": None, "export": str(directory)}
    rates = {"bandwidth": None, "operations": 100000, "in_force": True}
    more = {"group": None, "until": None, "source": "command", "afterwards": None}
    assert json.loads(command(server, "list", "--json")) == [subject | rates | more]


def test_calls_take_no_less_time_than_their_limit_gives(limited):
    server, client, file, _ = limited({"user": "*", "operations": 200})
    began = time.monotonic()
    replies = client.pipeline([[ops.putfh(file), ops.access(), ops.getattr("size")]] * 100, 16)
    assert time.monotonic() - began > 0.44
    assert [reply.value["size"] for reply in replies] == [MIB] * 100
    assert server.counters()["paced_calls"] <= 100


@pytest.mark.transports("tcp")
def test_mistakes_are_named_and_change_nothing(limited):
    server, *_ = limited({"user": "no-such-user"} | SLOW)
    assert "apply only once the name service knows them: no-such-user" in server.log
    before = command(server, "list")
    assert before == "user no-such-user: 0.0625 MiB/s (from the file; not in force: the name has not been found yet)\n"
    assert "there is no user 'nobody-else'" in command(server, "set", "--user", "nobody-else", status=1)
    assert "/nowhere is not an export" in command(server, "set", "--export", "/nowhere", status=1)
    assert "exactly one of" in command(server, "set", "--user", "7", "--client", "*", status=2)
    assert "has no limit of its own" in command(server, "clear", "--user", "7", status=1)
    assert "there is no group 'no-class'" in command(server, "set", "--group", "no-class", status=1)
    assert "has passed" in command(server, "set", "--user", "7", "--until", "2001-01-01", status=1)
    assert "not a length of time" in command(server, "set", "--user", "7", "--for", "2", status=2)
    assert command(server, "list") == before
    server.stop()
    assert "no server is running" in command(server, "list", status=1)


def tell(server, verb, **arguments):
    return ask(server.settings["state_dir"], f"limit.{verb}", arguments)


def operations(server):
    return {limit["user"] or limit["group"]: limit["operations"] for limit in tell(server, "list")}


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")


def is_paced(server, client, handle, user):
    """Under a limit of 100 operations a second, which saves up five."""
    before = server.counters()["paced_calls"]
    calls = [client.prepare(ops.putfh(handle), ops.getattr("size"), slot=slot, user=user) for slot in range(1, 16)]
    for pending in [client.send(call) for call in calls]:
        assert pending.wait().value["size"] == MIB
    return server.counters()["paced_calls"] > before


@pytest.mark.transports("tcp")
def test_each_member_has_the_lowest_of_their_groups_limits_unless_they_have_their_own(limited):
    groups = [{"group": CLASS} | SLOW, {"group": STAFF}, {"group": GUESTS, "bandwidth": "1000GiB/s"}]
    server, client, file, _ = limited({"user": "*"} | SLOW, {"user": 70001}, *groups)
    for free in (User(70001, CLASS), User(70002, STAFF), User(70003, 70003, (GUESTS,))):
        assert passes(server, client, file, free)
    bound = [User(70004, CLASS), User(70005, STAFF, (GUESTS, CLASS)), User(70006, CLASS, (GUESTS,)), User(70007, 1)]
    for user in bound:
        run_up_debt(client, file, user)
    assert server.counters()["paced_calls"] == 0
    for slot, user in enumerate(bound, 1):
        held(server, client, file, ops.read(0, 1), user=user, slot=slot)
    server.stop()


@pytest.mark.transports("tcp")
@pytest.mark.parametrize("source", ["auto", "client"])
def test_the_name_service_knows_members_whose_calls_leave_the_group_out(limited, name_service, source):
    name_service.add_group("students", CLASS, ["alice"])
    settings = {"environment": name_service.environment, "identity": {"groups": source, "cache_seconds": 1}}
    server, client, file, _ = limited({"group": "students", "operations": 100}, **settings)
    eventually(lambda: is_paced(server, client, file, ALICE))
    assert not is_paced(server, client, file, BOB)

    name_service.add_group("students", CLASS, ["bob"])
    eventually(lambda: is_paced(server, client, file, BOB) and not is_paced(server, client, file, ALICE))

    with name_service.failing():
        ask(server.settings["state_dir"], "identity.flush", {})
        eventually(lambda: is_paced(server, client, file, BOB) and "cannot look up" in server.log)
        assert not is_paced(server, client, file, ALICE)
        eventually(lambda: is_paced(server, client, file, BOB))


@pytest.mark.long
@pytest.mark.transports("tcp")
def test_a_group_that_is_made_later_gets_its_limit(limited, name_service):
    server, client, file, _ = limited({"group": "students", "operations": 100}, environment=name_service.environment)
    assert "knows them: group students" in server.log
    assert not is_paced(server, client, file, ALICE)
    assert not [question for question in name_service.questions if question.startswith("getgrouplist")]
    name_service.add_group("students", CLASS, ["alice"])
    eventually(lambda: is_paced(server, client, file, ALICE))


@pytest.mark.transports("tcp")
def test_a_limit_ends_and_the_one_that_it_covered_returns(limited):
    tables = [{"user": 1, "operations": 1, "until": "2001-01-01"}, {"user": ALICE.uid, "operations": 10**6}]
    server, client, file, _ = limited(*tables, {"user": 2, "operations": 2})
    tell(server, "set", user=BOB.uid, operations=10**7)
    end = from_now(4)
    for user in (ALICE, BOB):
        tell(server, "set", user=user.uid, until=end, **SLOW)
    tell(server, "set", user=2, until=end)
    run_up_debt(client, file)
    pending = held(server, client, file, ops.read(0, 1))
    during = [(each["until"], (each["afterwards"] or {}).get("source")) for each in tell(server, "list")]
    assert during == [(end, "file"), (end, "command"), (end, None)]
    assert pending.wait().value.data == b"x"
    assert passes(server, client, file)
    assert operations(server) == {ALICE.uid: 10**6, BOB.uid: 10**7}
    shown = command(server, "list")
    assert "user 2: 2 operations/s (from the file; not in force: cleared by command)\n" in shown
    assert shown.endswith("(from the file; not in force: ended)\n")


@pytest.mark.transports("tcp")
def test_setting_one_figure_keeps_the_rest(start_server, directory):
    server = start_server(directory, limit=[{"user": "root", "operations": 7}])

    def after(*options):
        command(server, "set", "--user", "0", *options)
        (limit,) = tell(server, "list")
        return limit["bandwidth"], limit["operations"], limit["until"]

    earliest = from_now(7200)
    bandwidth, count, end = after("--bandwidth", "1M", "--for", "2h")
    assert (bandwidth, count) == (MIB, 7)
    assert earliest <= end <= from_now(7201)
    assert after("--operations", "none") == (MIB, None, end)
    assert after("--until", "never") == (MIB, None, None)
    assert after() == (None, None, None)


@pytest.mark.transports("tcp")
def test_commands_outlast_a_kill_until_the_file_changes_that_limit(start_server, new_client, directory):
    (directory / "file").write_bytes(b"x" * MIB)
    server = start_server(directory, limit=[{"user": user, "operations": 10} for user in (1, 2, 3, 4)])
    for user in (1, 2, 5):
        tell(server, "set", user=user, operations=20)
    for user in (3, 4):
        tell(server, "clear", user=user)
    tell(server, "set", group=CLASS, operations=100, until=from_now(3600))
    before = tell(server, "list")
    server.kill()
    server.start()
    assert tell(server, "list") == before
    assert operations(server) == {1: 20, 2: 20, 5: 20, CLASS: 100}

    server.kill()
    for table in server.settings["limit"][1::2]:
        table["operations"] = 30
    server.start()
    assert operations(server) == {1: 20, 2: 30, 4: 30, 5: 20, CLASS: 100}
    assert "the limit of user 2 is undone: its table in the file has changed" in server.log
    client = new_client(server)
    file = client.handle(directory / "file")
    eventually(lambda: is_paced(server, client, file, User(70001, CLASS)))

    command(server, "reset", "--user", "3")
    assert operations(server)[3] == 10
    command(server, "reset", "--all")
    assert operations(server) == {1: 10, 2: 30, 3: 10, 4: 30}
    assert not Path(server.settings["state_dir"], "limits.json").exists()


@pytest.mark.transports("tcp")
def test_a_full_volume_is_named_and_the_limit_applies_and_is_saved_later(start_server, directory, attach, tmp_path):
    small = attach("-t", "tmpfs", "-o", "size=4m", "state", tmp_path / "small")
    server = start_server(directory, state_dir=str(small / "state"))
    tell(server, "set", user=1, operations=10)
    saved = (small / "state/limits.json").read_bytes()
    with pytest.raises(OSError, match="No space"):
        (small / "filler").write_bytes(bytes(4 * MIB))
    with pytest.raises(click.ClickException, match=r"applies, but a restart would undo it: .*No space left"):
        tell(server, "set", user=2, operations=20)
    assert operations(server) == {1: 10, 2: 20}
    assert (small / "state/limits.json").read_bytes() == saved
    (small / "filler").unlink()
    server.restart()
    assert operations(server) == {1: 10, 2: 20}
    assert "restored copy" not in server.log
    server.stop()
