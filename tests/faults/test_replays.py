"""A change of names that was made but not answered gets its answer after a restart. One that was not is made once."""

import errno
import itertools
import os
import shutil
import subprocess

import pytest
from support import replays
from support.audit import having, read_log
from support.client import ops
from support.client.constants import Op, SequenceFlag, Share, Stable, Status
from support.client.delegations import delegate_directory
from support.client.results import CURRENT
from support.client.rpc import User
from support.disks import Disk, fill_up
from support.replays import BEFORE, KINDS, furnish, lasting_part, names_in, prepare
from support.server import export
from support.snapshots import Snapshots
from support.steps import AFTER_THE_CHANGE, BEFORE_THE_CHANGE, STEPS, Steps
from support.volumes import frozen, mounted

from fusionpy.config import Threads
from fusionpy.server.budget import share_out

pytestmark = pytest.mark.transports("tcp")

UNKNOWN = (Op.SEQUENCE, Status.BADSESSION)
ALICE, BOB = User(5001, replays.GROUP), User(5003, replays.GROUP)


@pytest.fixture
def disk(tmp_path, request):
    with Disk(tmp_path / "disk", getattr(request, "param", "xfs")) as disk:
        yield disk


@pytest.fixture
def steps(tmp_path):
    return Steps(tmp_path)


def crash(server, *clients, cutting=None):
    server.kill()
    if cutting:
        cutting.cut_power()
        cutting.restore_power()
    server.start()
    for client in clients:
        client.reconnect()


def make_each(client, parent, **options):
    """A change of each kind, each in a slot of its own, with its call and its reply."""
    made = {}
    for slot, kind in enumerate(KINDS, 1):
        request = prepare(client, furnish(parent / kind), kind, slot=slot, **options)
        made[kind] = (request, client.call(request).checked())
    return made


def check_answers(client, made):
    for kind, (request, first) in made.items():
        assert lasting_part(client.call(request)) == lasting_part(first), kind


def logs_on(disk):
    return list(disk.path.glob(".fusionpy-*-replay-log"))


@pytest.mark.parametrize(
    ("disk", "crash_kind"),
    [("xfs", "kill"), ("xfs", "power cut"), ("xfs", "power cut after a flush"), ("ext4", "power cut after a flush")],
    indirect=["disk"],
)
def test_a_crash_at_each_step(disk, crash_kind, steps, start_server, new_client):
    """Each case has an export, and so a thread, to itself. The early steps come last, so no sync covers them."""
    cases = [(step, kind) for step in reversed(STEPS) for kind in KINDS]
    directories = {case: furnish(disk.path / "{}-{}".format(*case)) for case in cases}
    threads = {"protocol": 1, "data": 2, "metadata": len(cases) + 4}
    server = start_server(*directories.values(), environment=steps.environment, threads=threads)
    client = new_client(server, slots=128)
    requests = {
        case: prepare(client, directories[case], case[1], slot=slot, user=ALICE) for slot, case in enumerate(cases, 1)
    }
    disk.settle()
    for (step, _), request in requests.items():
        steps.stop_at(step, client.send, request)
    if crash_kind == "power cut after a flush":
        disk.settle()
    crash(server, client, cutting=None if crash_kind == "kill" else disk)

    were_made = {case for case in cases if names_in(directories[case]) != BEFORE}
    replies = {case: client.call(request) for case, request in requests.items()}
    endings = {case: reply.ending for case, reply in replies.items() if reply.status}
    assert endings == dict.fromkeys(set(cases) - were_made, UNKNOWN)
    # The volume may also write its log of its own accord.
    first_sure = STEPS[-1] if crash_kind == "power cut" else AFTER_THE_CHANGE
    assert {case for case in cases if case[0] >= first_sure} <= were_made
    assert min(were_made)[0] >= AFTER_THE_CHANGE

    client.come_back().run(ops.reclaim_complete())
    for case, directory in directories.items():
        kind = KINDS[case[1]]
        if case not in were_made:
            replies[case] = client.call(prepare(client, directory, case[1], user=ALICE)).checked()
        assert names_in(directory) == kind.names, case
        if "new" in kind.names:
            assert kind.is_as_asked((directory / "new").lstat()), case
        for handle in replies[case].values(Op.GETFH):
            assert handle == client.lookup(client.handle(directory), "new"), case


@pytest.mark.every_transport
@pytest.mark.parametrize("place", ["on the volume", "on another"])
def test_the_answer_outlasts_a_power_cut_a_kill_and_a_stop(disk, place, start_server, new_client):
    (top := disk.path / "export").mkdir()
    server = start_server(top, **{"state_dir": str(disk.path / "state")} if place == "on the volume" else {})
    client = new_client(server)
    made = make_each(client, top)
    for restart in (lambda: crash(server, cutting=disk), lambda: crash(server), server.restart):
        restart()
        client.reconnect()
        check_answers(client, made)
    assert {kind: names_in(top / kind) for kind in KINDS} == {name: kind.names for name, kind in KINDS.items()}
    assert set(os.listdir(top)) == set(KINDS)
    assert len(logs_on(disk)) == (place == "on another")


def test_a_reply_that_a_planned_stop_lost(directory, start_server, new_client):
    server = start_server(directory)
    client = new_client(server)
    made = make_each(client, directory)
    server.restart()
    client.reconnect()
    check_answers(client, made)


def test_what_others_did_since_is_not_undone(directory, start_server, new_client):
    server = start_server(directory)
    client, other = new_client(server), new_client(server)
    made = make_each(client, directory)
    for kind in ("rename", "link", "mkdir", "symlink", "exclusive"):
        other.on(other.handle(directory / kind), ops.savefh(), ops.rename("new", "taken")).checked()
    other.on(other.handle(directory / "remove"), ops.create("old")).checked()
    server.kill()
    (directory / "rename/old").write_text("a local program's")
    (directory / "guarded/new").rename(directory / "guarded/taken")
    before = names_in(directory)
    server.start()
    client.reconnect()
    check_answers(client, made)
    assert names_in(directory) == before


def test_a_call_whose_files_are_gone(directory, start_server, new_client):
    server = start_server(directory)
    client = new_client(server)
    here = client.handle(furnish(directory / "site"))
    old = client.lookup(here, "old")
    calls = [
        [ops.putfh(old), ops.savefh(), ops.putfh(here), ops.link("second")],
        [ops.putfh(here), ops.savefh(), ops.rename("second", "third")],
        [ops.putfh(here), ops.remove("third")],
        [ops.putfh(here), ops.create("directory"), ops.getfh()],
        [ops.putfh(here), ops.open("file", how=ops.guarded(mode=0o600)), ops.getfh()],
    ]
    requests = [client.prepare(*call, slot=slot, cache=True) for slot, call in enumerate(calls, 1)]
    made = {number: (request, client.call(request).checked()) for number, request in enumerate(requests)}
    client.call(examining := client.prepare(ops.putfh(here), ops.create("other"), ops.getattr("size"), cache=True))
    server.kill()
    shutil.rmtree(directory / "site")
    server.start()
    client.reconnect()
    check_answers(client, made)
    assert client.call(examining).ending == (Op.GETATTR, Status.STALE)
    assert os.listdir(directory) == []


@pytest.mark.parametrize("step", [BEFORE_THE_CHANGE, AFTER_THE_CHANGE])
def test_a_verdict_stands_through_later_changes_and_crashes(directory, step, steps, start_server, new_client):
    server = start_server(furnish(directory), environment=steps.environment)
    client = new_client(server)
    steps.stop_at(step, client.send, request := prepare(client, directory, "mkdir"))
    crash(server)
    # This turns the evidence around.
    if step == BEFORE_THE_CHANGE:
        (directory / "new").mkdir()
    else:
        (directory / "new").rename(directory / "taken")
    crash(server, client)
    assert client.call(request).status == (Status.BADSESSION if step == BEFORE_THE_CHANGE else Status.OK)


def test_names_that_are_not_the_calls_work_do_not_pass_for_it(directory, steps, start_server, new_client):
    kinds = ("exclusive", "mkdir", "rename", "link")
    server = start_server(*(furnish(directory / kind) for kind in (*kinds, "taken")), environment=steps.environment)
    client = new_client(server)
    (directory / "taken/new").mkdir()
    refused = prepare(client, directory / "taken", "mkdir", slot=9)
    assert client.call(refused).status == Status.EXIST
    requests = [prepare(client, directory / kind, kind, slot=slot, user=ALICE) for slot, kind in enumerate(kinds, 1)]
    for request in requests:
        steps.stop_at(BEFORE_THE_CHANGE, client.send, request)
    server.kill()
    for kind in kinds:
        (directory / kind / "new").write_text("a local program's")
    (directory / "rename/old").unlink()
    server.start()
    client.reconnect()
    assert {client.call(request).ending for request in (refused, *requests)} == {UNKNOWN}


def test_an_open_is_reclaimed_after_its_replay(directory, start_server, new_client):
    server = start_server(directory)
    client, other = new_client(server, backchannel=True), new_client(server)
    here = client.handle(directory)
    request = client.prepare(
        ops.putfh(here), ops.open("new", how=ops.exclusive_4_1(b"verifier", mode=0o444)), ops.getfh(), user=ALICE
    )
    first = client.call(request)
    assert first[Op.OPEN].delegation
    crash(server, client)

    reply = client.call(request)
    opened, handle = reply[Op.OPEN], reply[Op.GETFH]
    assert (handle, opened.stateid.seqid, opened.delegation) == (first[Op.GETFH], 1, None)
    assert not opened.change.atomic
    assert reply[Op.SEQUENCE].flags == SequenceFlag.BACKCHANNEL_FAULT
    assert client.on(handle, ops.write(0, b"text", opened.stateid)).ending == UNKNOWN
    # The grace period still keeps the file for it.
    other.come_back().run(ops.reclaim_complete())
    assert other.on(handle, ops.open(deny=Share.WRITE)).status == Status.GRACE
    client.come_back()
    assert client.on(handle, ops.write(0, b"text", opened.stateid), user=ALICE).status == Status.BAD_STATEID
    client.on(handle, ops.open(claim=ops.claim_previous()), ops.write(0, b"text", CURRENT), user=ALICE).checked()
    assert (directory / "new").read_text() == "text"


def test_a_compound_of_several_changes_ends_where_the_crash_did(directory, steps, start_server, new_client):
    server = start_server(furnish(directory), environment=steps.environment)
    client = new_client(server)
    here = client.handle(directory)
    changes = (ops.rename("old", "new"), ops.remove("new"), ops.create("never"))
    request = client.prepare(ops.putfh(here), ops.savefh(), *changes, cache=True)
    steps.stop_at(2 * len(STEPS) + BEFORE_THE_CHANGE, client.send, request)
    crash(server, client)
    assert client.call(request).ending == (Op.CREATE, Status.BADSESSION)
    assert names_in(directory) == BEFORE - {"old"}


def test_only_the_same_call_of_the_same_caller_is_answered(directory, start_server, new_client):
    server = start_server(furnish(directory))
    client, elsewhere = new_client(server), new_client(server, source="127.0.0.2")
    operations = (ops.putfh(client.handle(directory)), ops.create("new"), ops.getfh())
    session, number = client.session.id, client.sequences[0] + 1
    client.call(request := client.prepare(*operations, user=ALICE)).checked()
    crash(server, client, elsewhere)

    def ending(session=session, number=number, slot=0, operations=operations, user=ALICE):
        return client.bare(ops.sequence(session, number, slot), *operations, user=user).ending

    assert ending() == (Op.GETFH, Status.OK)
    assert elsewhere.call(request).ending == UNKNOWN
    assert {
        ending(user=BOB),
        ending(session=session[:8] + bytes(8)),
        ending(number=number + 1),
        ending(slot=1),
        ending(operations=(*operations, ops.readdir())),
        ending(operations=(operations[0], ops.create("now"), operations[2])),
    } == {UNKNOWN}


def test_todays_rules_apply(directory, start_server, new_client):
    names = ("closed", "read-only")
    server = start_server(*(furnish(directory / name) for name in names))
    client = new_client(server)
    closed, read_only = (prepare(client, directory / name, "mkdir", slot=slot) for slot, name in enumerate(names, 1))
    first = [client.call(request).checked() for request in (closed, read_only)]
    server.exports[:] = [
        export(directory / "closed", client=[{"networks": ["192.0.2.1"]}]),
        export(directory / "read-only", read_only=True),
    ]
    crash(server, client)
    assert client.call(closed).ending == (Op.PUTFH, Status.STALE)
    assert lasting_part(client.call(read_only)) == lasting_part(first[1])


def test_an_export_that_a_reload_adds(directory, disk, start_server, new_client):
    server = start_server(directory)
    server.exports.append(export(disk.path))
    server.reload()
    client = new_client(server)
    made = make_each(client, disk.path)
    crash(server, client, cutting=disk)
    check_answers(client, made)
    root = client.come_back().handle(disk.path)
    assert {os.fsdecode(entry.name) for entry in client.entries(root)} == set(KINDS)
    assert client.on(root, ops.lookup(logs_on(disk)[0].name)).status == Status.NOENT


@pytest.mark.parametrize("step", [None, AFTER_THE_CHANGE], ids=["with no log", "with a pending entry"])
def test_a_frozen_volume_does_not_hold_up_the_start(disk, directory, step, steps, start_server, new_client):
    old, new = furnish(disk.path / "old"), furnish(disk.path / "new")
    server = start_server(directory, old, new, environment=steps.environment)
    if step:
        client = new_client(server)
        steps.stop_at(step, client.send, request := prepare(client, old, "mkdir", slot=1))
        server.kill()
    else:
        server.stop()
    with frozen(disk.path):
        server.start()
        other = new_client(server)
        make_each(other, directory)
        pending = [other.send(prepare(other, new, "rename", slot=1))]
        if step:
            client.reconnect()
            pending.append(client.send(request))
        with pytest.raises(TimeoutError):
            pending[0].wait(0.3)
    replies = [each.wait().checked() for each in pending]
    crash(server, other)
    assert lasting_part(other.call(pending[0].request)) == lasting_part(replies[0])


def test_a_log_at_the_top_of_a_bind_mount_is_hidden(disk, start_server, new_client, tmp_path):
    (disk.path / "part/inner").mkdir(parents=True)
    with mounted("--bind", disk.path / "part", tmp_path / "bound") as bound:
        server = start_server(bound / "inner")
        # Exports that overlap from the start share the wider mount.
        server.exports.append(export(disk.path))
        server.reload()
        (log,) = (disk.path / "part").glob(".fusionpy-*-replay-log")
        Snapshots(server, disk.path).create("first")
        client = new_client(server)
        here = client.handle(disk.path / "part")
        assert log.name not in {os.fsdecode(entry.name) for entry in client.entries(here)}
        assert client.on(here, ops.lookup(log.name)).status == Status.NOENT
        assert set(disk.path.rglob(log.name)) == {log, disk.path / log.name}
        server.stop()


def test_a_creation_makes_room_before_it_takes_the_log(disk, steps, start_server, new_client):
    server = start_server(disk.path, environment=steps.environment, descriptor_limit=512)
    client = new_client(server)
    here, budget = client.handle(disk.path), share_out(512, Threads(**server.threads)).for_files
    for number in itertools.count():
        write = ops.write(0, b"text", CURRENT, stable=Stable.UNSTABLE)
        client.on(here, ops.open(str(number), how=ops.guarded()), write, ops.close(CURRENT)).checked()
        if server.counters()["descriptors"] >= budget:
            break
    # The second sync of a dirty file, unless the pending entry has come first.
    steps.stop_at(3, client.send, client.prepare(ops.putfh(here), ops.create("the last one")))
    assert not any(b"the last one" in os.getxattr(page, "user.replay") for page in logs_on(disk)[0].iterdir())
    server.kill()


def test_a_restored_state_directory(directory, start_server, new_client, tmp_path):
    server = start_server(directory)
    state = server.settings["state_dir"]
    shutil.copytree(state, tmp_path / "backup", ignore=shutil.ignore_patterns("control"))
    client = new_client(server)
    made = make_each(client, directory)
    server.kill()
    shutil.copytree(tmp_path / "backup", state, dirs_exist_ok=True)
    server.start()
    assert "restored copy" in server.log
    client.reconnect()
    check_answers(client, made)


@pytest.mark.parametrize("disk", ["xfs", "ext4"], indirect=True)
def test_removals_from_a_full_volume(disk, start_server, new_client):
    (top := disk.path / "export").mkdir()
    top.chmod(0o777)
    names = [f"{number:040}" for number in range(40)]
    for name in names:
        (top / name).touch()
    server = start_server(top)
    client = new_client(server)
    here, made = client.handle(top), {}
    fill_up(disk)
    for slot, name in enumerate(names, 1):
        request = client.prepare(ops.putfh(here), ops.remove(name), slot=slot, user=ALICE)
        made[name] = (request, client.call(request).checked())
    crash(server, client, cutting=disk)
    check_answers(client, made)


def test_a_log_that_cannot_be_written_stops_no_change_and_is_reported(disk, start_server, new_client):
    (disk.path / "export").mkdir()
    subprocess.run(["chattr", "+i", disk.path], check=True)
    server = start_server(disk.path / "export")
    assert f"cannot write the replay log of {disk.path}/export: {os.strerror(errno.EPERM)}" in server.log
    make_each(new_client(server), disk.path / "export")


def test_a_call_is_kept_while_others_go_on_and_the_log_stays_small(disk, start_server, new_client):
    (top := disk.path / "export").mkdir()
    server = start_server(top)
    client, other = new_client(server), new_client(server)
    made, here = make_each(client, top), other.handle(top)
    pages = set(os.listdir(logs_on(disk)[0]))
    for length in (4, 255):
        names = [str(number).rjust(length, "x") for number in range(300)]
        for change in (ops.create, ops.remove):
            for reply in other.pipeline(([ops.putfh(here), change(name)] for name in names), 2):
                reply.checked()
    assert set(os.listdir(logs_on(disk)[0])) == pages
    crash(server, client)
    check_answers(client, made)


def test_a_stop_with_no_client_left_leaves_nothing(disk, start_server, new_client):
    server = start_server(disk.path)
    client = new_client(server)
    make_each(client, disk.path)
    client.leave(server.connect("tcp"))
    client.disconnect()
    server.stop()
    assert set(os.listdir(disk.path)) == set(KINDS)


def test_a_delegation_of_the_volumes_top_does_not_hold_up_the_stop(disk, start_server, new_client):
    server = start_server(disk.path)
    client = new_client(server, backchannel=True)
    delegate_directory(client, client.handle(disk.path))
    server.stop()
    assert logs_on(disk) == []


def test_damaged_pages_are_passed_over(disk, start_server, new_client):
    server = start_server(disk.path)
    client = new_client(server)
    make_each(client, disk.path)
    server.kill()
    damage = itertools.cycle([b"", b"\xff" * 3, b"\xff" * 200, b"\1" * 21, b"\3" * 100, bytes(4000)])
    for page, text in zip(logs_on(disk)[0].iterdir(), damage, strict=False):
        os.setxattr(page, "user.replay", text)
    server.start()
    client.come_back().run(ops.reclaim_complete())
    made = make_each(client, disk.path / "later")
    crash(server, client)
    check_answers(client, made)


@pytest.mark.parametrize("was_recorded", [True, False], ids=["after its record", "before its record"])
def test_the_audit_log_has_the_change_once(directory, was_recorded, steps, start_server, new_client, tmp_path):
    log, kinds = tmp_path / "audit", ("rename", "remove", "link", "exclusive")
    exports = [export(furnish(directory / kind), audit="changes") for kind in kinds]
    threads = {"protocol": 1, "data": 2, "metadata": 8}
    server = start_server(*exports, audit={"directory": str(log)}, environment=steps.environment, threads=threads)
    client = new_client(server)
    requests = [prepare(client, directory / kind, kind, slot=slot, user=ALICE) for slot, kind in enumerate(kinds, 1)]
    for request in requests:
        if was_recorded:
            client.call(request).checked()
        else:
            steps.stop_at(STEPS[-1], client.send, request)
    for _ in range(2):
        crash(server, client)
        for request in 2 * requests:
            client.call(request).checked()
    changes = having(read_log(log), uid=ALICE.uid, result="OK", client=f"{client.clientid:016x}")
    assert [(record["event"], record["path"]) for record in changes if record["event"] != "close"] == [
        ("rename", f"{directory}/rename/new"),
        ("remove", f"{directory}/remove/old"),
        ("link", f"{directory}/link/new"),
        ("create", f"{directory}/exclusive/new"),
        ("open", f"{directory}/exclusive/new"),
    ]
