"""`fusionpy home`, beside a running server. What needs quotas is in tests/kernel."""

import itertools
import json
import os
import shutil
import stat
import subprocess
import sys

import pytest
from support.acls import read_acl, write_acl
from support.client import ops
from support.client.constants import Status
from support.client.rpc import ALICE, BOB, User
from support.server import export

from fusionpy.config import Export
from fusionpy.exports.homes.administration import Administration
from fusionpy.exports.homes.people import Person
from fusionpy.identity.accounts import Account
from fusionpy.vfs.walking import closing

pytestmark = pytest.mark.transports("tcp")

ARCHIVE = ".fusionpy-retired"


@pytest.fixture
def root(volume, new_directory):
    root = new_directory(volume)
    root.chmod(0o755)
    return root


@pytest.fixture
def skeleton(tmp_path):
    (tmp_path / "skeleton/notes").mkdir(parents=True)
    (tmp_path / "skeleton/notes/first").write_text("welcome")
    return tmp_path / "skeleton"


@pytest.fixture
def settings(tmp_path, root, skeleton):
    (tmp_path / "homes.toml").write_text(f'[[export]]\npath = "{root}"\nhomes = true\nhome_skeleton = "{skeleton}"\n')
    return tmp_path / "homes.toml"


@pytest.fixture
def home(spawn, settings, name_service):
    """Returns the output, or with `status` the errors."""

    def run(*arguments, roster=b"", status=0):
        environment = os.environ | name_service.environment
        process = spawn("home", *arguments, "--config", settings, env=environment, stdin=subprocess.PIPE)
        output, errors = process.communicate(roster, timeout=60)
        assert process.returncode == status, errors
        return (errors if status else output).decode()

    return run


def described(top):
    statuses = {str(path.relative_to(top)): path.lstat() for path in (top, *top.rglob("*"))}
    return {name: (stat.filemode(each.st_mode), each.st_uid, each.st_gid) for name, each in statuses.items()}


def states(home, *arguments):
    return [(each["name"], each["state"]) for each in json.loads(home("list", "--json", *arguments))["homes"]]


def test_a_roster_gets_homes_with_the_skeleton(home, root, skeleton, tmp_path):
    (tmp_path / "secret").write_text("not theirs")
    (skeleton / "link").symlink_to(tmp_path / "secret")
    (skeleton / "notes/first").chmod(0o4750)
    (skeleton / "notes").chmod(0o2555)
    os.mkfifo(skeleton / "pipe")
    roster = b"Name;E-mail\nA;Alice@lab.test\nB;bob@LAB.test\nA;alice@lab.test\n"
    planned = "alice: would get a home\nbob: would get a home\n2 users; nothing was changed\n"
    assert (home("add", "--roster", "-", "--dry-run", roster=roster), os.listdir(root)) == (planned, [])
    assert home("add", "--roster", "-", roster=roster) == "alice: made\nbob: made\n2 users\n"
    modes = {".": "drwx------", "link": "lrwxrwxrwx", "notes": "dr-xr-xr-x", "notes/first": "-rwxr-x---"}
    assert described(root / "bob") == {name: (mode, BOB.uid, BOB.gid) for name, mode in modes.items()}
    assert ((root / "bob/notes/first").read_text(), (tmp_path / "secret").stat().st_uid) == ("welcome", 0)
    assert (home("add", "bob"), sorted(os.listdir(root))) == ("bob: has a home\n1 user\n", ["alice", "bob"])


def test_every_unknown_user_and_obstacle_is_named_before_any_change(home, root):
    errors = home("add", "alice", "x\x1b", "--roster", "-", roster=b"login\nbob\ncarol\n../alice\n", status=1)
    assert "3 unknown users: 'x\\x1b', 'carol' (line 3), '../alice' (line 4);" in errors
    (root / "bob").symlink_to("/")
    errors = home("retire", "alice", "bob", "root", status=1)
    assert "'bob': what has its name is not a directory" in errors
    assert "'root': root and the anonymous user" in errors
    assert "'..'" in home("retire", "..", status=1)
    assert os.listdir(root) == ["bob"]


def test_an_address_elsewhere_is_not_taken_for_a_login(home, root):
    roster = b"email\nalice@lab.test\nbob@other.test\n"
    assert "lab.test (line 2), other.test (line 3)" in home("add", "--roster", "-", roster=roster, status=1)
    errors = home("add", "--roster", "-", "--domain", "lab.test", roster=roster, status=1)
    assert "1 unknown user: 'bob@other.test' (line 3)" in errors


def test_a_group_and_the_list(home, root, name_service):
    name_service.add_user("carol", User(54000, 54000))
    name_service.add_group("class", 54321, ["bob", "carol"])
    (root / "shared").mkdir()
    home("add", "--group", "class")
    name_service.remove_user("carol")
    assert states(home) == [("bob", "active"), ("carol", "no account")]
    assert home("retire", "carol") == f"carol: retired to {ARCHIVE}/carol.54000\n1 user\n"
    assert states(home, "alice", "carol") == [("alice", "none"), ("carol", "retired")]
    assert home("list").splitlines()[1].split() == ["bob", str(BOB.uid), "active", "-", "-", "-", f"{root}/bob"]


def test_a_retired_home_is_out_of_reach_and_comes_back_whole(
    home, root, skeleton, start_server, new_client, name_service
):
    served = export(root, homes=True, home_skeleton=str(skeleton))
    client = new_client(start_server(served, environment=name_service.environment))
    homes = client.handle(root)
    own = client.lookup(homes, "alice", user=ALICE)
    notes = client.lookup(own, "notes", user=ALICE)
    assert (root / "alice/notes/first").read_text() == "welcome"
    write_acl(root / "alice", "access", f"u::rwx,u:{BOB.uid}:r-x,g::---,m::r-x,o::---")
    file = client.create(own, "thesis", user=ALICE)
    before = described(root / "alice"), read_acl(root / "alice", "access")
    assert "would be retired" in home("retire", "alice", "--dry-run")
    assert not (root / ARCHIVE).exists()

    home("retire", "alice", "bob")
    assert client.on(homes, ops.lookup(ARCHIVE)).status == Status.NOENT
    for name, user in {"alice": ALICE, "bob": BOB}.items():
        client.on(homes, ops.access(), user=user).checked()
        assert client.on(homes, ops.lookup(name), user=user).status == Status.NOENT
        assert client.on(own, ops.lookup("thesis"), user=user).status == Status.STALE
        assert client.on(notes, ops.remove("first"), user=user).status == Status.STALE
    # What a client had not yet sent is not lost.
    client.on(file.handle, ops.write(0, b"last words", file.stateid), user=ALICE).checked()
    client.close(file)

    assert home("add", "alice") == "alice: brought back\n1 user\n"
    assert (described(root / "alice"), read_acl(root / "alice", "access")) == before
    assert (root / "alice/thesis").read_text() == "last words"
    client.lookup(own, "thesis", user=ALICE)


def test_a_login_that_passes_to_another_person_gets_a_new_home(home, root, name_service):
    home("add", "alice")
    (root / "alice/diary").touch()
    name_service.add_user("alice", User(54001, 54001))
    assert f"belongs to uid {ALICE.uid}" in home("add", "alice", status=1)
    home("retire", "alice")
    assert home("add", "alice") == "alice: made\n1 user\n"
    assert os.listdir(root / "alice") == ["notes"]
    assert (root / ARCHIVE / f"alice.{ALICE.uid}/diary").exists()


def test_nothing_goes_over_an_archived_home_or_into_a_users_archive(home, root):
    home("retire", "alice")
    (root / "alice").mkdir()
    assert f"also {ARCHIVE}/alice.{ALICE.uid}" in home("retire", "alice", status=1)
    os.chown(root / ARCHIVE, BOB.uid, -1)
    assert "must belong to root" in home("retire", "bob", status=1)


def test_a_missing_skeleton_stops_the_command_and_the_start(home, refusal, settings, skeleton):
    shutil.rmtree(skeleton)
    assert f"export.home_skeleton: {skeleton}: No such file" in home("add", "alice", status=1)
    assert "line 4" in refusal("config", "check", settings)


def carry_out(plan, settings, changes_allowed=None):
    """In a child that dies at the change after the allowed ones. Return whether it got to the end."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 0
    status, changes = 1, itertools.count()
    events = {f"os.{name}" for name in ("mkdir", "chown", "chmod", "setxattr", "removexattr", "rmdir")}
    try:
        sys.addaudithook(lambda event, _: event in events and next(changes) == changes_allowed and os._exit(9))
        with closing(os.open(settings.path, os.O_RDONLY)) as root:
            administration = Administration(settings, root)
            administration.take_turn()
            plan(administration, Person("alice", Account("alice", ALICE.uid, ALICE.gid, ()))).run()
        status = 0
    finally:
        os._exit(status)


def test_a_command_that_dies_at_any_step_is_finished_by_the_next(root, skeleton):
    settings = Export(str(root), homes=True, home_skeleton=str(skeleton))
    adding, retiring = Administration.plan_adding, Administration.plan_retiring

    def outcome(plans, changes_allowed):
        for path in root.iterdir():
            shutil.rmtree(path)
        for plan in plans[:-1]:
            carry_out(plan, settings)
        is_finished = carry_out(plans[-1], settings, changes_allowed)
        carry_out(plans[-1], settings)
        return is_finished, described(root)

    for plans in ([adding], [adding, retiring], [adding, retiring, adding]):
        expected = outcome(plans, None)[1]
        for changes_allowed in itertools.count():
            is_finished, found = outcome(plans, changes_allowed)
            assert found == expected
            if is_finished:
                break
        assert changes_allowed >= 3
