"""Snapshots of homes with quotas, as users of the Linux client meet them."""

import pytest
from support import pages, trees
from support.guest.clients import delegated, wait_until
from support.guest.quota_site import HOMES, prepared

# What a client can see of a file's attributes.
OVER_NFS = ("user.", "system.nfs4_acl")


@pytest.fixture(scope="module")
def site(guest):
    with prepared(guest) as site:
        site.start()
        yield site


def snapshot(site, command, *arguments):
    state = ["--state-dir", site.server.state_directory] if command == "create" else []
    outcome = site.commands.run("snapshot", command, HOMES, *arguments, *state)
    assert outcome.status == 0, outcome


def new_home(site):
    uid = site.new_user()
    home = site.remote(f"{HOMES}/q{uid}")
    site.guest.run(f"mkdir {home}/thesis", user=uid)
    site.guest.call(trees.fill_sample, f"{home}/thesis", user=uid)
    return uid, home


def test_user_gets_a_removed_tree_back_alone_and_at_no_cost_in_quota(guest, site):
    (uid, home), other = new_home(site), site.new_user()
    local = f"{HOMES}/q{uid}"
    guest.run(
        f"cd {home}/thesis; nfs4_setfacl -a A::{other}:R thesis.tex; nfs4_setfacl -a A:fd:{other}:RX chapters", user=uid
    )
    seen, stored = (
        guest.call(trees.describe, f"{home}/thesis", OVER_NFS, user=uid),
        guest.call(trees.describe, f"{local}/thesis"),
    )
    before = site.listed()
    for number in range(10):
        snapshot(site, "create", "--name", f"s{number}")
    after = site.listed()
    assert (after[uid], after[local]) == (before[uid], before[local])

    assert (
        guest.run(f"cd {home}; find . -name '*snapshot*'; rm -r thesis; ls .snapshot | wc -l", user=uid).stdout
        == "10\n"
    )
    assert guest.call(trees.describe, f"{home}/.snapshot/s9/thesis", OVER_NFS, user=uid) == seen
    assert "Read-only" in guest.run(f"rm {home}/.snapshot/s9/thesis/nil -f", user=uid, check=False).stderr
    for path in (f"{home}/.snapshot/s9", site.remote(f"{HOMES}/.snapshot/s9/q{uid}")):
        assert guest.run(f"cat {path}/thesis/thesis.tex", user=uid).stdout == "\\begin{document}"
        assert "Permission denied" in guest.run(f"cat {path}/thesis/thesis.tex", user=other, check=False).stderr

    steps = [*pages.commands("docs/snapshots.md", "cp -a "), *pages.commands("docs/snapshots.md", "(cd ")]
    script = "\n".join(steps).replace("2030-01-07_1400", "s9").replace("chapters", "thesis")
    guest.run(f"cd {home}\n{script}", user=uid)
    assert guest.call(trees.describe, f"{local}/thesis") == stored


def test_home_that_is_closed_later_is_closed_in_its_snapshots_despite_the_clients_cache(guest, site):
    (uid, home), other = new_home(site), site.new_user()
    guest.run(f"chmod 755 {home}", user=uid)
    snapshot(site, "create", "--name", "open")
    read = f"cat {site.remote(HOMES)}/.snapshot/open/q{uid}/thesis/thesis.tex"
    guest.run(read, user=other)
    guest.run(f"chmod 700 {home}", user=uid)
    wait_until(lambda: "Permission denied" in guest.run(read, user=other, check=False).stderr, "it is refused")
    guest.run(read, user=uid)


def test_delegated_file_is_recalled_and_is_in_it_and_a_restored_home_has_its_quota(guest, site):
    uid, home = new_home(site)
    site.quota(f"set {HOMES}/q{uid} --folder --size 7MiB")
    # Closed, since Linux returns the delegation of an open file without sending its data.
    guest.run(f"echo chapter >{home}/draft", user=uid)
    assert "draft" in delegated(guest, f"{HOMES}/q{uid}")
    snapshot(site, "create", "--name", "busy")
    assert "draft" not in delegated(guest, f"{HOMES}/q{uid}")
    guest.run(f"rm -r {HOMES}/q{uid}")
    snapshot(site, "restore", "busy", f"q{uid}")
    assert guest.run(f"cat {HOMES}/q{uid}/draft").stdout == "chapter\n"
    wait_until(lambda: site.listed().get(f"{HOMES}/q{uid}", {}).get("max_bytes") == 7 << 20, "it has its quota")
