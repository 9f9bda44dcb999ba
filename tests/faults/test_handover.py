"""After a stop or a crash, a client that is slow to come back holds up only what could hurt its reclaims."""

import time
from types import SimpleNamespace

import pytest
from support import summaries
from support.client import ops
from support.client.constants import Share, Status
from support.client.delegations import delegate, delegate_directory, has_no_callback, next_recall
from support.client.lock_ops import Locker, LockType, lock, lockt
from support.client.results import CURRENT
from support.disks import Disk, fill_up, immutable

from fusionpy.state import clean_shutdown
from fusionpy.state.clean_shutdown import Reach

pytestmark = pytest.mark.transports("tcp")

READ, WRITE = (ops.open(None, share, owner="new") for share in (Share.READ, Share.WRITE))
USES = {
    "read": [READ],
    "write": [WRITE],
    "test": [lockt(LockType.READ)],
    "share": [READ, lock(CURRENT, LockType.READ, 0, 1, owner=b"new")],
    "exclude": [WRITE, lock(CURRENT, LockType.WRITE, 1, 1, owner=b"new")],
    "deny": [ops.open(None, Share.READ, Share.WRITE, owner="new")],
}
HELD_UP = {
    "unused": {"deny"},
    "open": {"deny"},
    "shared": {"deny", "exclude"},
    "exclusive": {"deny", "exclude", "share", "test"},
    "reserved": {"deny", "exclude", "write"},
    "delegated": {"deny", "exclude", "write"},
    "delegated for writing": {"deny", "exclude", "write", "read", "share", "test"},
}


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk") as disk:
        yield disk


@pytest.fixture
def scene(disk, start_server, new_client, directory):
    """An idle client that has each kind of state, and a busy one that has none."""
    for name in HELD_UP:
        (directory / name).write_bytes(b"text")
    server = start_server(directory, state_dir=str(disk.path / "state"))
    idle, busy = (new_client(server, backchannel=True) for _ in range(2))
    files = {name: idle.handle(directory / name) for name in HELD_UP}
    idle.on(files["open"], ops.open(None, Share.BOTH | ops.WANT_NO_DELEGATION)).checked()
    delegate(idle, files["delegated for writing"], Share.BOTH)
    Locker(idle, files["shared"]).lock(LockType.READ)
    Locker(idle, files["exclusive"]).lock()
    idle.on(files["reserved"], ops.open(deny=Share.WRITE)).checked()
    delegate(idle, files["delegated"])

    def held_up():
        busy.come_back(backchannel=True).run(ops.reclaim_complete())
        return {
            name: {use for use, steps in USES.items() if busy.on(file, *steps).status == Status.GRACE}
            for name, file in files.items()
        }

    def cut_power():
        disk.cut_power()
        server.kill()
        disk.restore_power()
        server.start()

    return SimpleNamespace(server=server, idle=idle, busy=busy, files=files, held_up=held_up, cut_power=cut_power)


@pytest.mark.parametrize("ending", ["stop", "power cut"])
def test_only_conflicting_uses_wait_and_every_reclaim_succeeds(scene, directory, ending):
    busy, idle, files = scene.busy, scene.idle, scene.files
    if ending == "stop":
        scene.server.restart()
    else:
        summaries.wait_until_idle(scene.server)
        scene.cut_power()
    # The note passes through a server that the client never reached.
    scene.server.restart()
    assert scene.held_up() == HELD_UP
    here = busy.handle(directory)
    busy.create(here, "new")
    emptying = ops.open("reserved", Share.READ, how=ops.unchecked(size=0))
    assert busy.on(here, emptying).status == Status.GRACE
    assert not busy.on(files["open"], ops.open(None, Share.READ)).value.delegation

    reclaim = ops.open(claim=ops.claim_previous())
    idle.come_back().on(files["open"], reclaim).checked()
    idle.on(files["shared"], reclaim, lock(CURRENT, LockType.READ, owner=b"old", reclaim=True)).checked()
    idle.on(files["exclusive"], reclaim, lock(CURRENT, owner=b"old", reclaim=True)).checked()
    idle.on(files["reserved"], ops.open(deny=Share.WRITE, claim=ops.claim_previous())).checked()
    idle.run(ops.reclaim_complete())
    assert busy.on(files["exclusive"], *USES["share"]).status == Status.DENIED
    assert (directory / "reserved").read_bytes() == b"text"


def test_what_an_idle_client_gains_just_before_a_power_cut_is_safe_and_new_files_go_on(scene, directory):
    busy, here = scene.busy, scene.busy.handle(directory)
    summaries.wait_until_idle(scene.server)
    delegate(scene.idle, scene.files["unused"], Share.BOTH)
    scene.cut_power()
    scene.server.restart()
    assert scene.held_up() == {name: set(USES) for name in HELD_UP}

    busy.on(here, ops.create("work"), ops.open("draft", how=ops.guarded()), ops.close(CURRENT)).checked()
    work = busy.lookup(here, "work")
    busy.on(work, ops.savefh(), ops.rename("draft", "final"), ops.lookup("final"), *USES["exclude"]).checked()
    assert busy.on(here, ops.remove("unused")).status == Status.GRACE
    scene.idle.come_back().on(scene.files["unused"], ops.open(claim=ops.claim_previous())).checked()


def test_a_delegated_directory_stays_protected_once_its_holder_is_busy_again(scene, directory):
    idle, here = scene.idle, scene.idle.handle(directory)
    idle.on(here, ops.getattr("change"), ops.get_dir_delegation()).checked()
    summaries.wait_until_idle(scene.server)
    idle.on(scene.files["unused"], READ).checked()
    assert summaries.noted_reaches(scene.server) == [Reach.FILES | Reach.DIRECTORIES]
    scene.cut_power()
    scene.busy.come_back().run(ops.reclaim_complete())
    assert scene.busy.on(here, ops.create("new")).status == Status.GRACE


def test_a_note_that_cannot_be_widened_allows_only_plain_opens(scene):
    idle, file = scene.idle, scene.files["unused"]
    summaries.wait_until_idle(scene.server)
    with immutable(next(summaries.directory_of(scene.server).iterdir())):
        assert not idle.on(file, READ).value.delegation
        assert [idle.on(file, *USES[use]).status for use in ("share", "deny")] == [Status.DELAY] * 2
    idle.on(file, *USES["share"]).checked()


def test_a_holder_hands_in_under_a_note_that_cannot_be_widened(scene):
    idle, read, written = scene.idle, scene.files["delegated"], scene.files["unused"]
    stateid = delegate(idle, written, Share.BOTH)
    summaries.wait_until_idle(scene.server)
    with immutable(next(summaries.directory_of(scene.server).iterdir())):
        rival = scene.busy.send(scene.busy.prepare(ops.putfh(written), READ))
        assert next_recall(idle) == (written, stateid)
        claim = ops.open(deny=Share.WRITE, claim=ops.claim_delegation(stateid))
        idle.on(written, claim, lock(CURRENT, owner=b"old"), ops.delegreturn(stateid)).checked()
        rival.wait()
        idle.on(read, *USES["share"]).checked()
        # A read delegation covers no more than that.
        assert idle.on(read, *USES["exclude"]).status == Status.DELAY
        assert idle.on(read, ops.open(None, Share.READ, Share.READ, owner="new")).status == Status.DELAY
        scene.server.kill()
    scene.server.start()
    held_up = scene.held_up()
    assert (held_up["unused"], held_up["delegated"]) == (set(USES), HELD_UP["delegated"])


def test_an_idle_holder_keeps_its_directory_when_it_meets_a_subdirectory(start_server, new_client, directory):
    uses = {
        "lookup": [ops.lookup("unseen")],
        "mkdir": [ops.create("new")],
        "readdir": [ops.readdir("filehandle")],
        "rename": [ops.savefh(), ops.rename("seen", "new")],
        "chmod": [ops.lookup("seen"), ops.setattr(mode=0o700)],
    }
    for use in uses:
        for name in ("seen", "unseen"):
            (directory / use / name).mkdir(parents=True)
    server = start_server(directory)
    holders = {use: new_client(server, backchannel=True) for use in uses}
    for use, holder in holders.items():
        delegate_directory(holder, here := holder.handle(directory / use))
        holder.lookup(here, "seen")
    summaries.wait_until_idle(server, len(uses))
    for use, holder in holders.items():
        holder.on(holder.handle(directory / use), *uses[use]).checked()
    reaches = summaries.noted_reaches(server)
    assert [use for use, holder in holders.items() if not has_no_callback(holder)] == []
    assert reaches == [Reach.FILES | Reach.DIRECTORIES] * len(uses)


@pytest.mark.long
def test_a_note_on_a_volume_that_has_been_detached_still_binds(scene, disk):
    summaries.wait_until_idle(scene.server)
    disk.cut_power()
    disk.unmount()
    assert scene.idle.on(scene.files["unused"], *USES["share"]).status == Status.DELAY
    scene.server.kill()


@pytest.mark.long
def test_a_full_state_directory_costs_no_lock(scene, disk):
    fill_up(disk)
    time.sleep(7)
    scene.idle.on(scene.files["unused"], *USES["exclude"]).checked()
    scene.cut_power()
    assert "share" in scene.held_up()["unused"]


def test_without_a_note_everything_waits_even_if_a_stop_follows(scene):
    scene.server.restart()
    summaries.kill_without_notes(scene.server)
    scene.server.start()
    scene.server.restart()
    assert scene.held_up() == {name: set(USES) for name in HELD_UP}


def test_new_opens_leave_room_for_the_reclaims(start_server, new_client, directory):
    for number in range(200):
        (directory / str(number)).touch()
    server = start_server(directory, descriptor_limit=512)
    idle, busy = new_client(server), new_client(server)
    here = idle.handle(directory)
    held = [idle.open(here, str(number)).handle for number in range(30)]
    server.restart()
    busy.come_back().run(ops.reclaim_complete())
    assert {busy.on(here, ops.open(str(number))).status for number in range(30, 200)} == {Status.OK, Status.GRACE}
    idle.come_back()
    for handle in held:
        idle.on(handle, ops.open(claim=ops.claim_previous())).checked()


def test_a_note_that_is_damaged_or_out_of_date_is_not_used(tmp_path, monkeypatch):
    held = clean_shutdown.Held({b"file": {b"client": 8}}, 1, 1)
    clean_shutdown.leave(tmp_path, 5, clean_shutdown.Held({b"a longer note": {b"client": 8}}, 1, 1))
    clean_shutdown.leave(tmp_path, 5, held)
    assert [clean_shutdown.take(tmp_path, boot) for boot in (5, 6, 7)] == [None, held, None]
    with monkeypatch.context() as patch:
        patch.setattr(clean_shutdown, "time", SimpleNamespace(time=lambda: time.time() + 3600))
        assert clean_shutdown.take(tmp_path, 6) is None
    whole = (tmp_path / "handover").read_bytes()
    for at in range(len(whole)):
        for spoiled in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (tmp_path / "handover").write_bytes(spoiled)
            assert clean_shutdown.take(tmp_path, 6) is None
