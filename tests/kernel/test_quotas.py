"""XFS quotas as the Linux client meets them, and `fusionpy quota`. Only the guest's kernel need have quotas."""

import json
import re

import pytest
from support.guest import quotas as workloads
from support.guest.clients import wait_until
from support.guest.quota_site import DATA, HOMES, PID_FILE, TEAM, VOLUME, prepared

from guest.machine import SPARE_DEVICE

MIB = 1 << 20
CAP_SYS_ADMIN, CAP_SYS_RESOURCE = 1 << 21, 1 << 24


@pytest.fixture(scope="module")
def prepared_site(guest):
    with prepared(guest) as site:
        yield site


@pytest.fixture
def site(prepared_site, guest):
    if not prepared_site.mounts:
        prepared_site.start()
    return prepared_site


@pytest.mark.parametrize(("kind", "error"), [("user", "EDQUOT"), ("folder", "ENOSPC")])
def test_every_way_of_taking_space_is_refused_and_removal_works(guest, site, kind, error):
    uid = site.new_user()
    # For a directory, the quota is that of the export's root, which also holds the links to removed files.
    export, subject = (DATA, f"--user q{uid}") if kind == "user" else (TEAM, "--folder")
    directory = site.new_directory(uid, export)
    # That makes the hidden directory, for which a full project would have no room.
    guest.run(f"cd {site.remote(directory)}; exec 3>early; rm early", user=uid)
    job = guest.start_call(workloads.take_space_in_every_way, site.remote(directory), user=uid)
    job.wait_for_output("stored")
    site.quota(f"set {export} {subject} --size 1MiB")
    job.write("\n")
    job.wait_for_output("removed")
    assert guest.run(f"ls {export}/.fusionpy-removed-* | wc -l").stdout == "5\n"
    result = job.wait().value
    assert result == {"growing": dict.fromkeys(result["growing"], error), "blocks": 0, "read": MIB}
    calls = site.mounts[export].statistics().calls
    assert all(calls[name] for name in result["growing"])
    wait_until(lambda: site.listed()[uid]["used_bytes"] == 0, "the space is back")
    guest.run(f"echo again >{site.remote(directory)}/file", user=uid)


def test_a_user_is_stopped_at_the_limits_and_a_neighbour_is_not(guest, site):
    uid, neighbour = site.new_user(), site.new_user()
    directory = site.new_directory(uid)
    site.quota(f"set {DATA} --user {uid} --size 3500KiB --files 4")
    assert guest.call(workloads.fill, site.remote(f"{directory}/file"), user=uid) == ["EDQUOT", 3]
    guest.run(f"head -c 4M /dev/zero >{site.remote(DATA)}/neighbours", user=neighbour)
    site.quota(f"set {DATA} --user {uid} --size none")
    refused = guest.run(f"cd {site.remote(directory)}; head -c 1M /dev/zero >>file; touch 3 4 5", user=uid, check=False)
    assert refused.stderr == "touch: cannot touch '5': Disk quota exceeded\n"
    site.quota(f"clear {DATA} --user q{uid}")
    guest.run(f"touch {site.remote(directory)}/5", user=uid)


def test_df_shows_whichever_quota_leaves_the_caller_less(guest, site):
    uid, stranger = site.new_user(), site.new_user()
    directory = site.new_directory(uid)
    guest.run(
        f"mkdir {directory}/sub; fallocate -l 4M {directory}/sub/file; fallocate -l 2M {DATA}/{uid}.own", user=uid
    )
    whole_volume = site.df(DATA, stranger)[0]
    assert whole_volume > 300
    site.quota(f"set {directory} --folder --size 10MiB --files 1000")
    site.quota(f"set {DATA} --user {uid} --size 50MiB --files 20")
    assert site.df(DATA, uid) == (50, 44, 20, 16)
    assert site.df(f"{directory}/sub", uid) == (10, 6, 20, 16)
    assert site.df(directory, stranger) == (10, 6, 1000, 997)
    site.quota(f"set {DATA} --user {uid} --size 5MiB")
    assert site.df(directory, uid)[:2] == (5, 0)
    assert site.df(DATA, stranger)[0] == whole_volume
    # Reading a quota takes on the caller's effective uid, and coming back from that raises every capability.
    status = guest.run(f"cat $(grep -l '^Name:.*metadata' /proc/$(<{PID_FILE})/task/*/status)").stdout
    ((effective_uid, capabilities),) = re.findall(r"Uid:\t\d+\t(\d+).*?CapEff:\t(\w+)", status, re.S)
    assert (effective_uid, int(capabilities, 16) & (CAP_SYS_ADMIN | CAP_SYS_RESOURCE)) == ("0", 0)


def test_limits_from_xfs_quota_are_shown_and_replaced(guest, site):
    uid, newcomer = site.new_user(), site.new_user()
    directory = site.new_directory(uid)
    guest.run(f"mkdir {directory}/sub", user=uid)
    site.xfs_quota(f"project -s -p {directory} 42")
    site.xfs_quota("limit -p bsoft=20m bhard=30m 42")
    assert (site.listed()[directory]["project"], site.listed()[directory]["max_bytes"]) == (42, 20 * MIB)
    site.quota(f"set {directory} --folder --size 8MiB")
    assert re.search(r"^#42 +0 +0 +8192 ", site.xfs_quota("report -p -n"), re.M)
    site.xfs_quota("limit -d ihard=5000")
    try:
        assert site.df(DATA, newcomer)[2:] == (5000, 5000)
        assert [site.listed()[each]["max_files"] for each in (0, uid)] == [None, 5000]
    finally:
        site.xfs_quota("limit -d ihard=0")


def test_a_directory_quota_takes_in_what_is_there_and_gives_it_back(guest, site):
    uid = site.new_user()
    outer = site.new_directory(uid)
    inner = f"{outer}/inner"
    guest.run(
        f"cd {outer}; mkdir inner; xfs_io -f -c 'pwrite -q -b 1m 0 1m' -c fsync a\n"
        f"fallocate -l 2M inner/b; ln -s {HOMES} inner/link",
        user=uid,
    )
    outcome = site.quota(f"set {inner} --folder --size 4MiB --json")
    assert "not counted: 1 of the symbolic links" in outcome.stderr
    (row,) = json.loads(outcome.stdout)["folders"]
    figures = {"used_bytes": 2 * MIB, "max_bytes": 4 * MIB, "used_files": 2, "max_files": None}
    assert row == {"project": row["project"], "path": inner, **figures}
    assert re.search(rf"^#{row['project']} +2048 +0 +4096 ", site.xfs_quota("report -p -n"), re.M)
    site.quota(f"set {outer} --folder --size 1GB")
    # mv copies, because XFS renames nothing into another project.
    guest.run(f"mv {site.remote(outer)}/a {site.remote(inner)}/a", user=uid)
    wait_until(lambda: site.listed()[outer]["used_bytes"] == 0, "the moved file has left the outer project")
    assert site.listed()[inner]["used_bytes"] == 3 * MIB
    assert re.search(rf"^ +3MiB +4MiB +3 +-  {inner}$", site.quota(f"list {inner}").stdout, re.M)
    site.quota(f"clear {inner} --folder")
    assert "has no quota of its own" in site.refusal(f"quota clear {inner} --folder")
    listed = site.listed()
    assert (inner in listed, listed[outer]["used_bytes"], listed[uid]["name"]) == (False, 3 * MIB, f"q{uid}")


def test_refusals_give_the_remedy(guest, site):
    uid = site.new_user()
    assert "needs CAP_SYS_ADMIN; run as root" in site.refusal(f"quota set {DATA} --user {uid} --size 1T", user=uid)
    assert "needs CAP_SYS_ADMIN; run as root" in site.refusal(f"quota list {DATA}", user=uid)
    assert "never limits root" in site.refusal(f"quota set {DATA} --user root --size 1G")
    site.xfs_quota("disable -u")
    try:
        assert "counted but not enforced" in site.refusal(f"quota set {DATA} --user {uid} --size 1G")
        assert "user quotas are counted but not enforced" in site.quota(f"list {DATA}").stderr
    finally:
        site.xfs_quota("enable -u")
    directory = site.new_directory(uid)
    site.quota(f"set {directory} --folder --files 9")
    (guest.shared / "homes.toml").write_text(
        f'port = 0\nrdma_port = 0\nstate_dir = "/run/homes-state"\n'
        f'[[export]]\npath = "{directory}"\nhomes = true\nhome_quota = "1GiB"\n'
    )
    assert "is itself under a directory quota" in site.refusal("serve --config /run/shared/homes.toml")


def test_without_quotactl_fd_the_volume_is_named_by_its_device(guest, site):
    uid = site.new_user()
    assert "in /dev/block; run udev" in site.refusal(f"quota list {DATA}", before_5_14=True)
    guest.run(f"mkdir /dev/block; ln -s {SPARE_DEVICE} /dev/block/$(stat -c %Hr:%Lr {SPARE_DEVICE})")
    try:
        site.quota(f"set {DATA} --user {uid} --files 77", before_5_14=True)
        assert site.listed(before_5_14=True)[uid]["max_files"] == 77
    finally:
        guest.run("rm -r /dev/block")


def test_a_home_appears_with_its_quota_though_another_user_found_it_missing(guest, site):
    uid, visitor = site.new_user(), site.new_user()
    home = f"{HOMES}/q{uid}"
    # Twice, and with a pause, so that the client's "missing" is one that it will go on trusting.
    probe = f"ls {site.remote(HOMES)}; sleep 0.1; ! stat {site.remote(home)}; ! stat {site.remote(home)}"
    assert f"q{visitor}" in guest.run(probe, user=visitor).stdout.split()
    guest.run(f"[[ ! -e {home} ]]")
    lookups = site.mounts[HOMES].statistics().calls["LOOKUP"]
    guest.run(f"[[ ! -e {site.remote(home)} ]]", user=visitor)
    assert site.mounts[HOMES].statistics().calls["LOOKUP"] == lookups, "the client has not cached the missing name"
    assert guest.run(f"stat -c '%A %u %g' {site.remote(home)}", user=uid).stdout == f"drwx------ {uid} {uid}\n"
    assert site.df(home, uid)[:2] == (6, 6)
    assert guest.call(workloads.fill, site.remote(f"{home}/file"), user=uid) in (["EDQUOT", 5], ["EDQUOT", 6])
    assert "Disk quota exceeded" in guest.run(f"fallocate -l 2M {site.remote(home)}/more", user=uid, check=False).stderr
    assert "Permission denied" in guest.run(f"ls {site.remote(home)}", user=visitor, check=False).stderr
    site.quota(f"set {home} --folder --size 20MiB")
    guest.run("echo 2 >/proc/sys/vm/drop_caches")
    assert site.df(home, uid)[0] == 20


def test_homes_and_limits_outlast_a_power_cut(guest, site):
    uid = site.new_user()

    def cut_power():
        # This syncs nothing. Afterwards an unmount would wait for the volume.
        site.stop()
        guest.run(f"xfs_io -x -c shutdown {VOLUME}")
        guest.run(f"umount {VOLUME}; mount -o uquota,pquota {SPARE_DEVICE} {VOLUME}")

    guest.run(f"cd {site.remote(HOMES)}/q{uid}", user=uid)
    cut_power()
    site.quota(f"set {DATA} --user {uid} --files 33")
    cut_power()
    listed = site.listed()
    assert (listed[f"{HOMES}/q{uid}"]["max_bytes"], listed[uid]["max_files"]) == (6 * MIB, 33)
    assert guest.run(f"stat -c '%A %u' {HOMES}/q{uid}").stdout == f"drwx------ {uid}\n"


def home_limits(site):
    return {path: row["max_bytes"] for path, row in site.listed().items() if str(path).startswith(HOMES)}


def wait_for_limits(site, expected):
    wait_until(lambda: expected.items() <= home_limits(site).items(), f"the limits are {expected}")


@pytest.mark.long
def test_a_home_that_is_put_in_place_gets_the_quota(guest, site):
    copied, synced, moved, taken_out, in_use = uids = [site.new_user() for _ in range(5)]
    original = site.new_directory(copied)
    guest.run(f"mkdir {original}/sub; touch {original}/sub/file; mkdir {HOMES}/games {HOMES}/shared")
    site.quota(f"set {(project := site.new_directory(taken_out))} --folder --size 1GiB")
    guest.run(
        f"cp -r {original} {HOMES}/q{copied}; rsync -a {original}/ {HOMES}/q{synced}/\n"
        f"cp -a {original} {DATA}/moved; mv {DATA}/moved {HOMES}/q{moved}\n"
        f"cp -a {original} {project}/home; mv {project}/home {HOMES}/q{taken_out}"
    )
    # A client holds a file of this one, delegated and with data that it has not sent.
    guest.run(f"install -d -o {copied} {HOMES}/staged")
    script = f"exec 3>{site.remote(HOMES)}/staged/file; echo one >&3; echo held; read; echo two >&3"
    writer = guest.start(script, user=copied)
    writer.wait_for_output("held")
    guest.run(f"mv -T {HOMES}/staged {HOMES}/q{in_use}")
    wait_for_limits(site, {f"{HOMES}/q{uid}": 6 * MIB for uid in uids})
    writer.write("\n")
    writer.wait()
    assert guest.run(f"cat {HOMES}/q{in_use}/file").stdout == "one\ntwo\n"
    listed = site.listed()
    assert [listed[f"{HOMES}/q{uid}"]["used_files"] for uid in uids] == [3, 3, 3, 3, 2]
    assert not {f"{HOMES}/games", f"{HOMES}/shared"} & listed.keys()
    assert site.df(f"{HOMES}/q{moved}", moved)[0] == 6


@pytest.mark.long
def test_a_home_that_takes_long_to_label_holds_up_neither_the_start_nor_others(guest, site):
    slow, quick, newcomer = (site.new_user() for _ in range(3))
    site.stop()
    guest.run(f"cd {HOMES}; mkdir q{slow} q{quick}; touch q{slow}/file")
    holder = guest.start_call(workloads.hold_up_opens, f"{HOMES}/q{slow}/file")
    holder.wait_for_output("held")
    site.start()
    holder.wait_for_output("asked")
    guest.run(f"cd {site.remote(HOMES)}/q{newcomer}", user=newcomer)
    wait_for_limits(site, {f"{HOMES}/q{uid}": 6 * MIB for uid in (quick, newcomer)})
    # The next server finishes what this one has begun.
    site.stop()
    assert f"{HOMES}/q{slow}" not in home_limits(site)
    holder.wait()
    site.start()
    wait_for_limits(site, {f"{HOMES}/q{slow}": 6 * MIB})
    assert site.listed()[f"{HOMES}/q{slow}"]["used_files"] == 2


def test_homes_follow_the_setting_unless_their_quota_was_chosen(guest, site):
    names = "plain counted raised same cleared by_xfs restored restored_cleared overwritten"
    logins = {name: f"q{site.new_user()}" for name in names.split()}
    homes = {name: f"{HOMES}/{login}" for name, login in logins.items()}
    settings = site.server.arguments[1]
    assert site.commands.run("home", "add", *logins.values(), "--config", settings).status == 0
    site.quota(f"set {homes['counted']} --folder --files 500")
    site.quota(f"set {homes['same']} --folder --size 6MiB")
    for name in ("raised", "restored", "overwritten"):
        site.quota(f"set {homes[name]} --folder --size 20MiB")
    for name in ("cleared", "restored_cleared"):
        site.quota(f"clear {homes[name]} --folder")
    site.xfs_quota(f"limit -p bhard=30m {site.listed()[homes['by_xfs']]['project']}")
    for home in (homes["restored"], homes["restored_cleared"]):
        guest.run(f"cp -a {home} {DATA}/backup; rm -r {home}; mv {DATA}/backup {home}")
    guest.run(f"mkdir {DATA}/bare; rsync -rX {DATA}/bare/ {homes['overwritten']}/")

    def reload_with(size):
        guest.run(f"sed -i 's/^home_quota.*/home_quota = \"{size}MiB\"/' {settings}")
        assert site.commands.run("reload", "--state-dir", site.server.state_directory).status == 0
        sizes = {"plain": size, "counted": size, "same": 6, "by_xfs": 30, "raised": 20, "restored": 20}
        wait_for_limits(site, {homes[name]: each * MIB for name, each in (sizes | {"overwritten": 20}).items()})

    try:
        reload_with(9)
    finally:
        reload_with(6)
    listed = site.listed()
    assert listed[homes["counted"]]["max_files"] == 500
    assert not {homes["cleared"], homes["restored_cleared"]} & listed.keys()
