"""`fusionpy usage` against the Linux clients' own byte counts, and against XFS's quota accounting."""

import contextlib
import json
import re

import pytest
from support.guest.commands import Commands

from guest.machine import ADDRESS, ETHERNET_ADDRESS, SPARE_DEVICE
from guest.mount import mount_export
from guest.server import GuestServer

MIB = 1 << 20
ADA, BEN = 42001, 42002
VOLUME = "/run/usage"
HOMES, TEAM = f"{VOLUME}/homes", f"{VOLUME}/team"
CONFIG = f"""
bind = ["{ADDRESS}", "{ETHERNET_ADDRESS}"]
[[export]]
path = "{VOLUME}"
[[export]]
path = "{TEAM}"
[[export]]
path = "{HOMES}"
homes = true
"""


@pytest.fixture
def site(guest):
    """A volume with quotas, its server, the commands, and two clients' mounts."""
    with contextlib.ExitStack() as stack:
        guest.run(f"mkdir {VOLUME}; mkfs.xfs -q -f -K {SPARE_DEVICE}; mount -o uquota,pquota {SPARE_DEVICE} {VOLUME}")
        stack.callback(guest.run, f"umount {VOLUME}; rmdir {VOLUME}")
        guest.run(f"mkdir -m 1777 {TEAM}; mkdir -p {HOMES}/ada; chown {ADA} {HOMES}/ada")
        commands = stack.enter_context(contextlib.closing(Commands(guest)))
        server = GuestServer(guest, config=CONFIG)
        server.start()
        stack.callback(server.stop)
        first = mount_export(server, "rdma", path=TEAM)
        stack.callback(first.unmount)
        second = mount_export(server, "tcp", "4.1", second_client=True, path=TEAM)
        stack.callback(second.unmount)
        yield server, commands, first, second


def own_counts(guest, mount):
    """The bytes that the client has read from the server and written to it."""
    sections = guest.run("cat /proc/self/mountstats").stdout.split("device ")
    (section,) = [each for each in sections if f" mounted on {mount.path} " in each]
    return tuple(map(int, re.search(r"\sbytes:\s+(.+)", section)[1].split()[4:6]))


@pytest.mark.long
def test_usage_agrees_with_the_clients_across_a_restart_and_with_xfs(guest, site):
    server, commands, first, second = site

    def work(name):
        guest.run(f"head -c 3000001 /dev/urandom >{first.path}/{name}", user=ADA)
        guest.run(f"cd {second.path}; cat {name} >/dev/null; head -c 576k /dev/zero >{name}.copy", user=BEN)
        guest.run(f"dd if={first.path}/{name}.copy of={first.path}/{name}.direct bs=64k oflag=direct", user=ADA)

    for directory in (TEAM, f"{HOMES}/ada"):
        assert commands.run("quota", "set", directory, "--folder", "--size", "100MiB").status == 0
    guest.run(f"head -c 2M /dev/zero >{HOMES}/ada/thesis", user=ADA)
    work("before")
    server.restart()
    # An idle client would keep the grace period going until its next renewal.
    guest.run(f"stat -f {first.path} {second.path}")
    work("after")
    guest.run("sync")

    outcome = commands.run("usage", "--since", "30d", "--json", "--state-dir", server.state_directory)
    assert (outcome.status, outcome.stderr) == (0, "")
    (answer,) = json.loads(outcome.stdout)["servers"]
    expected = {ADA: own_counts(guest, first), BEN: own_counts(guest, second)}
    assert expected[ADA][1] == 2 * (3000001 + 9 * 65536)

    def moved(rows, key):
        return {row[key]: (row["read_bytes"], row["written_bytes"]) for row in rows if row["written_bytes"]}

    assert moved(answer["users"], "uid") == expected
    assert sorted(moved(answer["clients"], "address").values()) == sorted(expected.values())
    assert moved(answer["exports"], "path") == {TEAM: tuple(map(sum, zip(*expected.values(), strict=True)))}

    def occupied(path, condition=""):
        return 512 * sum(map(int, guest.run(f"find {path} {condition} -printf '%b '").stdout.split()))

    rows = answer["users"] + answer["exports"] + answer["homes"]
    space = {row.get("uid", row.get("path")): row["space_bytes"] for row in rows}
    assert space == {
        **{uid: occupied(VOLUME, f"-uid {uid}") for uid in (0, ADA, BEN)},
        **{path: occupied(path) for path in (VOLUME, TEAM, HOMES, f"{HOMES}/ada")},
    }
    assert space[f"{HOMES}/ada"] == 2 * MIB
