"""Home directories, without quotas. Those with quotas are in tests/kernel."""

import itertools
import os
import shutil
import stat
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support.acls import read_acl, write_acl
from support.audit import having, read_log
from support.client import ops
from support.client.constants import Status
from support.client.gss import log_in
from support.client.rpc import ALICE, BOB, NOBODY, ROOT, User
from support.lab.name_service import NameService
from support.server import ServerProcess, export
from support.volumes import frozen

from fusionpy._native.vfs.renaming import rename_to_new_name
from fusionpy.vfs.walking import closing

pytestmark = pytest.mark.transports("tcp")

SETTINGS = {
    "homes": {},
    "audited": {"audit": "changes"},
    "without": {"homes": False},
    "read-only": {"client": [{"networks": ["127.0.0.0/8"], "read_only": True}]},
    "all squashed": {"all_squash": True, "anonymous_uid": ALICE.uid},
    "root squashed": {"root_squash": True, "anonymous_uid": ALICE.uid},
    "closed": {},
    "bare": {"home_skeleton": False},
    "with ACLs": {},
}
FIRST_USES = {"LOOKUP": None, "ACCESS": ops.access(), "READDIR": ops.readdir("type")}
_uids = itertools.count(53000)


class Site(NamedTuple):
    server: ServerProcess
    names: NameService
    roots: dict
    audit_directory: Path

    def new_user(self, name=None, uid=None):
        uid = uid or next(_uids)
        name, user = name or f"user{uid}", User(uid, uid + 1000)
        self.names.add_user(name, user)
        return name, user


@pytest.fixture(scope="module")
def site(volume, new_directory, tmp_path_factory):
    work, base = tmp_path_factory.mktemp("homes"), new_directory(volume)
    roots = {name: base / name for name in SETTINGS}
    for root in roots.values():
        root.mkdir(0o755)
    names = NameService(work / "names")
    exports = [export(roots[name], **{"homes": True} | settings) for name, settings in SETTINGS.items()]
    server = ServerProcess(work, exports, environment=names.environment, audit={"directory": str(work / "audit")})
    server.start()
    yield Site(server, names, roots, work / "audit")
    server.stop()


@pytest.fixture
def client(site, new_client):
    return new_client(site.server)


@pytest.fixture
def root(site):
    return site.roots["homes"]


@pytest.fixture
def homes(client, root):
    return client.handle(root)


def described(path):
    status = path.lstat()
    return stat.filemode(status.st_mode), status.st_uid, status.st_gid


def use_in_every_way(client, handle, name, user):
    """Return the status of the look-up."""
    client.on(handle, ops.access(), user=user).checked()
    client.on(handle, ops.readdir("type"), user=user)
    return client.on(handle, ops.lookup(os.fsencode(name)), user=user).status


@pytest.mark.parametrize("use", FIRST_USES)
def test_the_first_use_makes_a_private_directory(site, client, root, homes, use):
    name, user = site.new_user()
    # The group is the directory's, whatever the client says.
    reply = client.on(homes, FIRST_USES[use] or ops.lookup(name), user=user._replace(gid=7)).checked()
    assert described(root / name) == ("drwx------", user.uid, user.gid)
    if use == "READDIR":
        assert name.encode() in [entry.name for entry in reply.value.entries]
    home = client.lookup(homes, name, user=user)
    client.close(client.create(home, "notes", user=user))
    assert client.on(home, ops.lookup("notes"), user=BOB).status == Status.ACCESS


def test_a_home_starts_with_the_hosts_skeleton_unless_told_otherwise(site, client):
    name, user = site.new_user()
    for where in ("homes", "bare"):
        client.lookup(client.handle(site.roots[where]), name, user=user)
    assert (site.roots["homes"] / name / ".profile").read_bytes() == Path("/etc/skel/.profile").read_bytes()
    assert os.listdir(site.roots["bare"] / name) == []


def test_only_the_callers_own_name_in_the_root_counts(site, client, root, homes):
    (name, user), (others_name, _) = site.new_user(), site.new_user()
    (root / "shared").mkdir()
    for missing in (others_name, name.upper(), name[:-1], f"{name} "):
        assert client.on(homes, ops.lookup(missing), user=user).status == Status.NOENT
    assert use_in_every_way(client, client.lookup(homes, "shared"), name, user) == Status.NOENT
    assert not {name, others_name} & {*os.listdir(root), *os.listdir(root / "shared")}


def test_a_visit_changes_the_root_before_the_client_reads_its_attributes(site, client, homes):
    """This is what makes a Linux client forget that another user found the name missing."""
    name, user = site.new_user()
    assert client.on(homes, ops.lookup(name)).status == Status.NOENT
    before = client.on(homes, ops.getattr("numlinks")).value
    assert client.on(homes, ops.access(), ops.getattr("numlinks"), user=user).value != before


@pytest.mark.parametrize(
    ("where", "name", "user"),
    [
        ("without", "alice", ALICE),
        ("read-only", "alice", ALICE),
        ("all squashed", "alice", ALICE),
        ("all squashed", "alice", BOB),
        ("all squashed", "bob", BOB),
        ("root squashed", "alice", ROOT),
        ("root squashed", "root", ROOT),
        ("audited", "root", ROOT),
        ("audited", "nobody", User(NOBODY, NOBODY)),
        ("audited", "59999", User(59999, 59999)),
    ],
)
def test_these_callers_get_none(site, client, where, name, user):
    before = os.listdir(site.roots[where])
    assert use_in_every_way(client, client.handle(site.roots[where]), name, user) == Status.NOENT
    assert os.listdir(site.roots[where]) == before


def test_a_user_who_may_not_enter_the_root_gets_none(site, client):
    site.roots["closed"].chmod(0o754)
    assert use_in_every_way(client, client.handle(site.roots["closed"]), "alice", ALICE) == Status.ACCESS
    assert os.listdir(site.roots["closed"]) == []


def test_a_service_account_gets_one_only_by_name(site, client, root, homes):
    name, user = site.new_user(uid=333)
    client.on(homes, ops.access(), ops.readdir("type"), user=user).checked()
    assert not (root / name).exists()
    client.lookup(homes, name, user=user)
    assert described(root / name) == ("drwx------", user.uid, user.gid)


@pytest.mark.parametrize(
    "name", ["..", ".", "../escaped", "shared/below", "n" * 256, ".fusionpy-removed-x", ".fusionpy-retired"]
)
def test_a_name_that_is_no_plain_entry_makes_nothing(site, client, root, homes, name):
    _, user = site.new_user(name)
    before = set(root.parent.rglob("*")), described(root), described(root.parent)
    assert use_in_every_way(client, homes, name, user) != Status.OK
    assert (set(root.parent.rglob("*")), described(root), described(root.parent)) == before
    assert f"uid {user.uid} gets no home directory" in site.server.log


@pytest.mark.parametrize("name", ["LAB\\carol", "dave@lab.test", "zoë smith", "-rf", "caf\udce9\x1b[2J"])
def test_an_odd_name_is_taken_as_it_is(site, client, root, homes, name):
    _, user = site.new_user(name)
    client.lookup(homes, os.fsencode(name), user=user)
    assert described(root / name) == ("drwx------", user.uid, user.gid)
    assert "\x1b" not in site.server.log


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("../nowhere", path)])
def test_whatever_has_the_name_stays_as_it_is(site, client, root, homes, make):
    name, user = site.new_user()
    make(root / name)
    before = (root / name).lstat()
    assert use_in_every_way(client, homes, name, user) == Status.OK
    assert (root / name).lstat() == before
    assert not (root.parent / "nowhere").exists()


def test_a_removed_home_is_made_again(site, client, root, homes):
    name, user = site.new_user()
    assert use_in_every_way(client, homes, name, user) == Status.OK
    shutil.rmtree(root / name)
    client.lookup(homes, name, user=user)
    assert (root / name).is_dir()


def test_nothing_is_inherited_from_the_root(site, client):
    root = site.roots["with ACLs"]
    root.chmod(0o2755)
    write_acl(root, "default", f"u::rwx,u:{BOB.uid}:rwx,g::rwx,m::rwx,o::r-x")
    client.lookup(client.handle(root), "alice", user=ALICE)
    assert described(root / "alice") == ("drwx------", ALICE.uid, ALICE.gid)
    assert [read_acl(root / "alice", which) for which in ("access", "default")] == [None, None]


def test_many_callers_at_once_get_one_directory(site, client, new_client, root, homes):
    name, user = site.new_user()
    clients, made = (client, new_client(site.server)), site.server.counters()["homes_made"]
    with frozen(root):
        pending = [
            each.send(each.prepare(ops.putfh(homes), ops.lookup(name), ops.getfh(), slot=slot, user=user))
            for slot, each in itertools.product(range(4), clients)
        ]
        site.server.wait_until(lambda counters: counters["requests"] >= len(pending))
    assert len({each.wait().value for each in pending}) == 1
    assert site.server.counters()["homes_made"] == made + 1
    assert not list(root.glob(".fusionpy-*"))


def test_a_name_taken_at_the_last_moment_is_not_replaced(root):
    for name in ("draft", "taken"):
        (root / name).mkdir()
    with closing(os.open(root, os.O_PATH)) as directory, pytest.raises(FileExistsError):
        rename_to_new_name(directory, b"draft", b"taken")


def test_a_dead_directory_delays_only_the_look_up_of_a_missing_name(site, client, root, homes):
    (name, user), (settled_name, settled) = site.new_user(), site.new_user()
    (root / settled_name).mkdir()
    with site.names.failing():
        assert use_in_every_way(client, homes, settled_name, settled) == Status.OK
        assert use_in_every_way(client, homes, name, user) == Status.DELAY
    assert not (root / name).exists()


def test_a_failure_is_reported_and_leaves_nothing(site, client):
    root, (name, user) = site.roots["closed"], site.new_user()
    root.chmod(0o755)
    subprocess.run(["chattr", "+i", root], check=True)
    try:
        assert use_in_every_way(client, client.handle(root), name, user) == Status.IO
    finally:
        subprocess.run(["chattr", "-i", root], check=True)
    assert os.listdir(root) == []
    assert f"cannot make the home directory of '{name}': Operation not permitted" in site.server.log


def test_later_visits_need_no_python(site, client, homes):
    name, user = site.new_user()
    client.on(homes, ops.access(), user=user).checked()
    with site.server.holding_the_gil():
        assert use_in_every_way(client, homes, name, user) == Status.OK


def test_the_audit_log_says_for_whom_it_was_made(site, client):
    root, (name, user) = site.roots["audited"], site.new_user()
    client.on(client.handle(root), ops.access(), user=user).checked()
    (record,) = having(read_log(site.audit_directory), event="create", path=root / name)
    assert (record["uid"], record["file_id"], record["result"]) == (user.uid, (root / name).stat().st_ino, "OK")


def test_none_is_made_while_the_audit_log_is_full(start_server, new_client, name_service, directory, tmp_path, request):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1,mode=700", "tmpfs", disk], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", disk], check=True))
    (disk / "filler").write_text("takes the only page")
    settings = {"audit": {"directory": str(disk)}, "environment": name_service.environment}
    client = new_client(start_server(export(directory, homes=True, audit="changes"), **settings))
    homes = client.handle(directory)
    client.on(homes, ops.readdir("type"), user=ALICE).checked()
    assert client.on(homes, ops.lookup("alice"), user=ALICE).status == Status.DELAY
    assert os.listdir(directory) == []


def test_a_principal_gets_one_only_if_it_is_a_user(start_server, new_client, kdc, name_service, directory):
    server = start_server(export(directory, homes=True), kerberos=kdc.settings, environment=name_service.environment)
    client = new_client(server)
    homes = client.handle(directory)
    assert use_in_every_way(client, homes, "stranger", log_in(kdc, "stranger", "krb5")) == Status.NOENT
    assert use_in_every_way(client, homes, "alice", log_in(kdc, "alice", "krb5p")) == Status.OK
    assert [(path.name, *described(path)) for path in directory.iterdir()] == [("alice", "drwx------", *ALICE[:2])]


def test_a_crash_leaves_no_trace_of_an_unfinished_home(start_server, new_client, directory):
    server = start_server(export(directory, homes=True))
    client = new_client(server)
    server_id = client.exchange.scope.removeprefix(b"fusionpy-").decode()
    own, anothers = (directory / f".fusionpy-removed-{prefix}-home-1234" for prefix in (server_id[:16], "0" * 16))
    (own / "home/.config").mkdir(parents=True)
    anothers.mkdir()
    assert client.entries(client.handle(directory), "type") == []
    server.kill()
    server.start()
    assert list(directory.iterdir()) == [anothers]
