"""A limit, set and cleared live, on the Linux client. Only a least time is asserted, never a speed."""

import time

import pytest
from support.guest.clients import mount_both
from support.guest.commands import Commands

STUDENT, CLASS = 1001, 5000


@pytest.mark.long
def test_a_member_of_a_limited_group_waits_on_two_clients_and_loses_nothing(guest, server, mount, directory):
    views = mount_both(mount, server, directory)
    commands, subject = Commands(guest), ["--group", str(CLASS), "--state-dir", server.state_directory]
    guest.run(f"head -c 2M /dev/urandom >{views.local}/source")
    assert commands.run("limit", "set", *subject, "--bandwidth", "512KiB/s", "--for", "2h").status == 0
    try:
        began = time.monotonic()
        copy = "bs=256k iflag=direct oflag=direct"
        guest.run(f"dd if={views.a}/source of={views.b}/copy {copy}", user=STUDENT, groups=[CLASS])
        # 4 MiB in all, less the last transfer. With an allowance for each client it could take half as long.
        assert time.monotonic() - began > 7
    finally:
        cleared = commands.run("limit", "clear", *subject)
        commands.close()
    assert cleared.status == 0
    guest.run(f"cmp {views.local}/source {views.a}/copy", user=STUDENT)
