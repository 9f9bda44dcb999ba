"""`fusionpy usage`, on a real server."""

import csv
import json
import sqlite3
import sys
import threading
import time
from pathlib import Path

import pytest
from support.admin import Admin, eventually, fusionpy, get
from support.client import extent_ops, gss, ops
from support.client.rpc import ALICE, BOB, User
from support.disks import Disk, fill_up
from support.server import export
from support.volumes import frozen

from fusionpy.cli import node
from fusionpy.usage import history, space
from fusionpy.usage.history import FIGURES, HOUR, Batch, Entry, Source

pytestmark = pytest.mark.transports("tcp")


def figures(rows, key):
    return {row[key]: [row[name] for name in FIGURES] for row in rows}


def written(server):
    return Admin(server).json("usage")["total"]["written_bytes"]


def write(client, directory, size, name="data"):
    (directory / name).touch()
    (directory / name).chmod(0o666)
    file = client.lookup(client.handle(directory), name)
    client.on(file, ops.write(0, bytes(size))).checked()
    return file


def record(state_dir, *rows):
    """Each is an age in hours, a uid, a name and the bytes read."""
    state_dir.mkdir()
    hour = int(time.time()) // HOUR * HOUR
    entries = [
        (hour - age * HOUR, Entry(Source(uid, "192.0.2.1", "/srv"), name, name, (1, read, 0, 0)))
        for age, uid, name, read in rows
    ]
    history.store(state_dir, Batch("run", 1, entries, {}))


def test_work_is_put_down_to_users_clients_and_exports(start_server, new_client, exports, new_directory):
    one, two = new_directory(exports.main), new_directory(exports.main)
    server = start_server(one, export(two, all_squash=True))
    alice, bob = new_client(server, user=ALICE), new_client(server, user=BOB, source="127.0.0.2")
    source, target, other = write(alice, one, 8192), write(alice, one, 0, "target"), write(bob, two, 100)
    before = Admin(server).json("usage")

    alice.on(source, ops.read(0, 5000), ops.read(8000, 5000), ops.putfh(other), ops.write(0, bytes(7))).checked()
    alice.on(source, ops.savefh(), ops.putfh(target), extent_ops.clone(), extent_ops.copy(0, 0, 1000)).checked()
    bob.on(other, ops.read(100, 10)).checked()
    bob.on(other, ops.lookup("missing"))
    for is_cached in (True, False):
        call = bob.prepare(ops.putfh(other), ops.write(0, bytes(30)), cache=is_cached)
        bob.send(call).wait().checked()
        bob.send(call).wait()

    after = Admin(server).json("usage", "--since", "1d")

    def growth(table, key):
        old = figures(before[table], key)
        return {
            name: [a - b for a, b in zip(new, old[name], strict=True)]
            for name, new in figures(after[table], key).items()
        }

    assert growth("users", "uid") == {ALICE.uid: [2, 5192, 7, 9192], BOB.uid: [4, 0, 60, 0]}
    assert growth("clients", "address") == {"127.0.0.1": [2, 5192, 7, 9192], "127.0.0.2": [4, 0, 60, 0]}
    assert growth("exports", "path") == {str(one): [2, 5192, 0, 9192], str(two): [4, 0, 67, 0]}
    assert {row["space_bytes"] for row in after["users"] + after["exports"]} == {None}
    assert "SPACE" not in Admin(server).text("usage")


def test_a_principal_counts_as_its_user(start_server, new_client, directory, kdc, name_service):
    server = start_server(
        export(directory, security=["krb5"]),
        kerberos=kdc.settings,
        environment=name_service.environment,
    )
    write(new_client(server, user=gss.log_in(kdc, "alice", "krb5")), directory, 123)
    users = Admin(server).json("usage")["users"]
    assert [(row["uid"], row["user"], row["written_bytes"]) for row in users] == [(ALICE.uid, "alice", 123)]


def test_it_outlasts_stops_kills_and_its_export(start_server, new_client, exports, new_directory):
    kept, removed = new_directory(exports.main), new_directory(exports.main)
    server = start_server(kept, removed)
    client = new_client(server)
    write(client, removed, 1000)
    del server.exports[1]
    server.reload()
    server.stop()
    assert written(server) == 1000

    server.start()
    client.come_back()
    write(client, kept, 200)
    assert written(server) == 1200
    state_dir = Path(server.settings["state_dir"])
    eventually(lambda: stored(state_dir) == 1200)
    server.kill()
    rows = Admin(server).json("usage")["exports"]
    assert {row["path"]: row["written_bytes"] for row in rows} == {str(removed): 1000, str(kept): 200}
    assert (state_dir / history.NAME).stat().st_mode & 0o777 == 0o600


def stored(state_dir):
    return sum(entry.figures[2] for entry in history.read(state_dir, 0, 2**62, [])[0])


def test_beyond_the_bounds_the_total_is_exact_and_the_metrics_show_the_busiest(start_server, new_client, directory):
    server = start_server(directory, metrics={"port": 0})
    admin, client = Admin(server), new_client(server, user=ALICE)
    file, users = write(client, directory, 1 << 19), 2400
    before = admin.json("usage", "--by", "export")["total"]["operations"]
    client.on(file, ops.read(0, 1 << 19)).checked()
    for first in range(100_000, 100_000 + users, 20):
        calls = [client.prepare(ops.putfh(file), slot=slot, user=User(first + slot, 1)) for slot in range(20)]
        for pending in [client.send(call) for call in calls]:
            pending.wait().checked()
    answer = admin.json("usage", "--by", "export")
    assert answer["total"]["operations"] == before + 1 + users
    assert answer["exports"][0]["operations"] + answer["other"]["operations"] == before + 1 + users
    lines = get(admin.metrics_address, "/metrics")[1].decode().splitlines()
    series = [line for line in lines if line.startswith("fusionpy_user_read_bytes_total")]
    assert len(series) == 256
    assert [line.split()[-1] for line in series if f'uid="{ALICE.uid}"' in line] == ["524288.0"]


def test_a_full_or_hung_state_directory_holds_up_no_call_and_loses_no_count(
    start_server, new_client, directory, tmp_path
):
    with Disk(tmp_path / "disk") as disk:
        server = start_server(directory, state_dir=str(disk.path / "state"))
        try:
            client = new_client(server)
            file = write(client, directory, 1000)
            fill_up(disk)
            server.wait_for_line("usage is kept in memory")
            client.on(file, ops.write(0, bytes(30))).checked()
            outcome = Admin(server).run("usage", "--json")
            assert json.loads(outcome.stdout)["servers"][0]["total"]["written_bytes"] == 1030
            assert "only in the server's memory" in outcome.stderr
            (disk.path / "filler").unlink()
            with frozen(disk.path):
                client.on(file, ops.write(0, bytes(4))).checked()
                assert written(server) == 1034
        finally:
            server.stop()
        assert stored(disk.path / "state") == 1034


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_an_unreadable_history_stops_no_server_and_is_kept(start_server, new_client, directory, tmp_path, fault):
    record(tmp_path / "state", (0, 1, "a", 1))
    place = tmp_path / "state" / history.NAME
    if fault == "damaged":
        place.write_bytes(b"garbage" * 1000)
    else:
        database = sqlite3.connect(place)
        database.execute("PRAGMA user_version = 2")
        database.close()
    contents = place.read_bytes()
    server = start_server(directory, state_dir=str(place.parent))
    write(new_client(server), directory, 10)
    outcome = Admin(server).run("usage")
    assert (outcome.status, outcome.stdout) == (1, "")
    assert {"damaged": "not a database", "newer": "upgrade fusionpy"}[fault] in outcome.stderr
    server.stop()
    if fault == "damaged":
        assert (written(server), place.with_name(history.DAMAGED_NAME).read_bytes()) == (10, contents)
    else:
        assert place.read_bytes() == contents


def test_times_choose_the_hours_and_a_nodes_volumes_are_added_up(tmp_path, monkeypatch):
    (tmp_path / "volumes").mkdir()
    # The hours to come are those of a clock that has since been set back.
    record(tmp_path / "a", (24 * 40, 7001, "old", 1), (24 * 10, 7001, "ada", 20), (-5, 7001, None, 300))
    record(tmp_path / "b", (0, 7001, None, 4000))
    for name in "ab":
        (tmp_path / "volumes" / name).symlink_to(tmp_path / name)
    monkeypatch.setattr(node, "VOLUMES", str(tmp_path / "volumes"))
    monkeypatch.setattr(node, "DEFAULT_STATE_DIR", str(tmp_path / "none"))

    def users(*options):
        outcome = fusionpy("usage", "--csv", "--by", "user", *options)
        assert (outcome.status, outcome.stderr) == (0, "")
        return [(row["name"], row["read_bytes"]) for row in csv.DictReader(outcome.stdout.splitlines())]

    assert users() == [("ada", "4321")]
    assert users("--since", "30d") == [("ada", "4320")]
    assert users("--until", "30d") == [("old", "1")]
    assert users("--since", "30d", "--until", "1d") == [("ada", "20")]
    servers = json.loads(fusionpy("usage", "--json").stdout)["servers"]
    assert [(each["volume"], each["total"]["read_bytes"]) for each in servers] == [("a", 321), ("b", 4000)]
    assert fusionpy("usage", "--by", "client").stdout.splitlines() == [
        "OPERATIONS    READ  WRITTEN  COPIED  CLIENT",
        "         4  4.2KiB       0B      0B  ada (192.0.2.1)",
        "",
        "Total: 4 operations, 4.2KiB read, 0B written, 0B copied",
    ]


def test_a_volume_that_hangs_costs_only_the_space(tmp_path, monkeypatch):
    record(tmp_path / "state", (0, 7001, "ada", 20))
    released = threading.Event()
    monkeypatch.setattr(space, "measure", lambda exports: released.wait())
    monkeypatch.setattr(sys.modules["fusionpy.cli.usage"], "_SPACE_SECONDS", 0.1)
    outcome = fusionpy("usage", "--state-dir", tmp_path / "state")
    released.set()
    assert (outcome.status, "ada" in outcome.stdout, "does not answer" in outcome.stderr) == (0, True, True)


def test_names_stay_text(start_server, new_client, directory, name_service):
    shown = {
        "=1+1": "'=1+1",
        "+a": "'+a",
        "-a": "'-a",
        "@SUM(A1)": "'@SUM(A1)",
        "\t=a": r"'\x09=a",
        "\r\n=a": r"'\x0d\x0a=a",
        " =a": "' =a",
        'a",=b;=c': r'a",=b\x3b=c',
        "007": "'007",
        "é\x1b[2J": r"é\x1b[2J",
    }
    name_service.remove_user("alice")
    name_service.add_user("=cmd|a\x1b", ALICE)
    server = start_server(directory, environment=name_service.environment)
    for index, name in enumerate(shown):
        client = new_client(server, user=ALICE, source=f"127.0.0.{index + 2}", establish=False)
        client.owner = b"Linux NFSv4.2 " + name.encode()
        write(client.establish(), directory, 1)
    rows = list(csv.DictReader(Admin(server).text("usage", "--csv").splitlines()))
    assert [row["name"] for row in rows if row["kind"] == "user"] == [r"'=cmd|a\x1b"]
    assert {row["name"] for row in rows if row["kind"] == "client"} == set(shown.values())
    assert Admin(server).text("usage").replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--since", "a while"], 2, "is not a time"),
        (["--since", "1d", "--until", "2d"], 2, "must be earlier"),
        (["--csv", "--json"], 2, "either"),
        ([], 1, "no server has recorded usage"),
    ],
)
def test_refusals(tmp_path, options, status, cause):
    outcome = fusionpy("usage", "--state-dir", tmp_path, *options)
    assert (outcome.status, outcome.stdout, list(tmp_path.iterdir())) == (status, "", [])
    assert cause in outcome.stderr
