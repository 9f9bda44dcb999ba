"""What the Linux client's ordinary work leaves in the audit log."""

import json
import signal

import pytest
from support.audit import having
from support.guest.clients import wait_until
from support.guest.commands import Commands

from guest.machine import ADDRESS, DISK

LOG = f"{DISK}/audit-log"
CONFIG = f"""
bind = ["{ADDRESS}"]
audit.directory = "{LOG}"
[[export]]
path = "$export"
audit = "all"
"""


@pytest.fixture
def commands(guest):
    commands = Commands(guest)
    yield commands
    commands.close()


@pytest.fixture
def small_log(guest):
    """It comes before `new_server` in a test's arguments, so that it outlasts the server."""
    guest.run(f"mkdir -p {LOG}; mount -t tmpfs -o size=8M,mode=700 log {LOG}")
    yield
    guest.run(f"umount --lazy {LOG}")


def test_ordinary_work_leaves_its_records(small_log, guest, commands, new_server, mount):
    server = new_server(config=CONFIG)
    root = server.export
    guest.run(f"cd {root}; head -c 5000 /dev/zero >data; echo hidden >secret; chmod 600 secret")
    guest.run(f"cd {root}; touch kept; mkdir closed")
    guest.run(f"cd {root}; mkdir -p home/thesis/one/figures home/thesis/two; chmod 777 home")
    guest.run(
        f"cd {root}/home/thesis; touch main.tex $(seq -f one/%g 30) $(seq -f one/figures/%g 9) $(seq -f two/%g 20)"
    )
    guest.run(f"chown -R 1002 {root}/home/thesis")
    server.start()
    remote = mount(server).path
    work = "cat data data >/dev/null; cp data copy; mv copy moved; chmod 600 moved; echo more >>moved; rm moved"
    refused = guest.run(f"cd {remote}; {work}; ! tee -a kept </dev/null; ! mkdir closed/new; ! cat secret", user=1001)
    assert "Permission denied" in refused.stderr
    text = guest.run(f"until grep -q secret {LOG}/audit-*; do sleep 0.1; done; cat {LOG}/audit-*").stdout
    records = having([json.loads(line) for line in text.splitlines()], uid=1001, address=ADDRESS, flavor="sys")

    def of(name):
        return having(records, path=f"{root}/{name}")

    def total(name, field):
        return sum(record.get(field, 0) for record in of(name))

    # No delegation hides the later opens, though the client's cache serves the second read.
    assert len(having(of("data"), event="open", access="read")) == 3
    assert total("data", "bytes_read") == 2 * 5000
    assert [record["event"] for record in of("copy") if record["event"] in ("create", "copy")] == ["create", "copy"]
    assert (total("copy", "bytes_written"), total("moved", "bytes_written")) == (5000, 5)
    changes = [record for record in of("moved") if record["event"] not in ("open", "close")]
    assert [(record["event"], record.get("source"), record.get("mode")) for record in changes] == [
        ("rename", f"{root}/copy", None),
        ("permissions", None, "0600"),
        ("remove", None, None),
    ]
    assert len({record["file_id"] for record in of("copy") + of("moved")}) == 1
    assert {record["event"] for record in of("secret")} == {"denied"}
    refusals = [having(of(name), event="denied") for name in ("data", "kept", "closed/new")]
    assert [[record["operation"] for record in each] for each in refusals] == [[], ["OPEN"], ["CREATE"]]

    guest.run(f"rm -rf {remote}/home/thesis", user=1002)
    host = guest.run("uname -n").stdout.strip()
    options = ("--summary", "--client", host, "--user", "1002", "--event", "remove")
    (line,) = commands.run("audit", "--directory", LOG, *options).stdout.splitlines()
    assert f" removed 60 files and 4 directories under {root}/home/thesis/ from {host} ({ADDRESS}) at " in line


@pytest.mark.long
def test_neither_a_full_disk_nor_a_kill_hides_anything(small_log, guest, commands, new_server, mount):
    server = new_server(config=CONFIG)
    root = server.export
    guest.run(f"cd {root}; head -c 4M /dev/zero >data; mkdir -m 777 work; cd work; touch $(seq 20)")
    server.start()
    remote = mount(server).path
    reader = guest.start(f"exec <{remote}/data; cat >/dev/null; echo read; exec sleep 600", user=1001)
    reader.wait_for_output("read")

    def health():
        return commands.run("health", "--state-dir", server.state_directory)

    guest.run(f"! cat /dev/zero >{LOG}/filler")
    maker = guest.start(f"cd {remote}/work; mkdir $(seq -f %0200g 20)", user=1001)
    wait_until(lambda: "audit log: No space left on device" in health().stdout, "health names the cause")
    assert health().status == 1
    guest.run(f"rm {LOG}/filler")
    assert maker.wait().status == 0

    wait_until(lambda: guest.run(f"ls {LOG}").stdout.split().count("running-counts"), "the counts are saved")
    guest.run(f"cd {remote}/work; rm $(seq 20)", user=1001)
    server.kill()
    records = [json.loads(line) for line in commands.run("audit", "--directory", LOG, "--json").stdout.splitlines()]
    assert [len(having(records, event=event, result="OK")) for event in ("create", "remove")] == [20, 20]
    assert sum(record.get("bytes_read", 0) for record in having(records, path=f"{root}/data")) == 4 << 20
    server.start()
    reader.signal(signal.SIGKILL)
    reader.wait(check=False)
