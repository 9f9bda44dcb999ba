"""POSIX ACLs on the server, as Linux clients and their ACL tools meet them."""

import pytest
from support.guest_clients import mount_both

TEAM = 2000


def test_shared_model_cache_behaves_as_on_local_xfs(guest, server, mount, folder):
    views = mount_both(mount, server, folder)

    def fill(cache, first, second):
        guest.run(f"cd {views.local}; install -d -m 2770 -g {TEAM} {cache}; setfacl -d -m g:{TEAM}:rwx {cache}")
        create = "umask 022; mkdir model; echo one >model/weights; set -o noclobber; : >model/lock"
        guest.run(f"cd {first}/{cache}; {create}", user=1001, groups=[TEAM])
        extend = "umask 022; exec 3>>lock; flock -n 3; echo two >>weights; echo three >notes"
        guest.run(f"cd {second}/{cache}/model; {extend}", user=1002, groups=[TEAM])
        assert "Permission denied" in guest.run(f"cat {second}/{cache}/model/weights", user=1003, check=False).stderr
        return guest.run(f"cd {views.local}/{cache}; getfacl -n model model/*; cat model/*").stdout

    expected = fill("local", views.local, views.local)
    assert expected.endswith("three\none\ntwo\n")
    assert fill("served", views.a, views.b) == expected


@pytest.mark.parametrize("setter", ["rdma", "tcp"])
def test_acl_tools_grant_and_show_access(guest, server, mount, folder, setter):
    views = mount_both(mount, server, folder)
    setting, other = (views.a, views.b) if setter == "rdma" else (views.b, views.a)
    # Too many to travel inline over RDMA.
    readers = [1002, *range(5000, 5250)]
    guest.run(f"cd {views.local}; umask 077; echo text >file", user=1001)
    guest.run(f"nfs4_setfacl -a {','.join(f'A::{uid}:R' for uid in readers)} {setting}/file", user=1001)
    stored = guest.run(f"getfacl -n {views.local}/file").stdout
    shown = guest.run(f"nfs4_getfacl {other}/file", user=1001).stdout
    assert [uid for uid in readers if f"user:{uid}:r--\n" not in stored or f"A::{uid}:r" not in shown] == []
    assert guest.run(f"cat {other}/file", user=1002).stdout == "text\n"
    assert "Permission denied" in guest.run(f"cat {other}/file", user=1003, check=False).stderr
