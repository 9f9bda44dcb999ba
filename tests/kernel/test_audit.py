"""What the Linux client's ordinary work leaves in the audit log."""

import json

from support.audit import having
from support.guest_machine import ADDRESS, DISK

LOG = f"{DISK}/audit-log"
CONFIG = f"""
bind = ["{ADDRESS}"]
audit.directory = "{LOG}"
[[export]]
path = "$export"
audit = "all"
"""


def test_ordinary_work_leaves_its_records(guest, new_server, mount):
    server = new_server(config=CONFIG)
    root = server.export
    guest.run(f"cd {root}; head -c 5000 /dev/zero >data; echo hidden >secret; chmod 600 secret")
    guest.run(f"cd {root}; touch kept; mkdir closed")
    server.start()
    work = "cat data data >/dev/null; cp data copy; mv copy moved; chmod 600 moved; echo more >>moved; rm moved"
    refused = guest.run(
        f"cd {mount(server).path}; {work}; ! tee -a kept </dev/null; ! mkdir closed/new; ! cat secret", user=1001
    )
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
