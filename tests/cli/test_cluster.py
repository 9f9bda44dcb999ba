"""`fusionpy cluster write`. tests/cluster hands what it writes to the real programs."""

import stat
import tomllib
from xml.etree import ElementTree

import pytest
from support.admin import fusionpy
from support.cluster.node import DEPLOY

from fusionpy.config import load_config

EXAMPLE = (DEPLOY / "two-hosts.toml").read_text()
A_OPTIONS = 'disk = "/dev/mapper/volume-a"\nmount_options = ["uquota", "pquota"]\n'


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "cluster.toml").write_text(text)
        return fusionpy("cluster", "write", tmp_path / "cluster.toml", tmp_path / "out")

    return write


def test_writes_private_files_and_overwrites_none(write, tmp_path):
    out = tmp_path / "out"
    names = ["corosync.conf", "cib.xml", "volume-a.toml", "volume-b.toml", "fusionpy-a.res", "fusionpy-b.res"]
    assert write(EXAMPLE).stdout.split() == [str(out / name) for name in names]
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o600}
    for name in names[:-1]:
        (out / name).unlink()
    (out / names[-1]).write_text("mine")
    outcome = write(EXAMPLE)
    assert (outcome.status, "fusionpy-b.res exists" in outcome.stderr) == (1, True)
    assert {path.name: path.read_text() for path in out.iterdir()} == {names[-1]: "mine"}


def test_common_rules_reach_every_volume_and_its_own_come_first(write, tmp_path):
    own = """settings = { lease = 200, audit = { retention = "30d" } }
        dns_name = "a.lab.test"
        export = [{ path = "/srv/a/homes", audit = "all" }, { path = "/srv/a/homes/inner" }]
    """
    rules = '[[common.export.client]]\nnetworks = ["10.10.1.0/25"]\nread_only = true\n[common.metrics]\n'
    assert write(EXAMPLE.replace(A_OPTIONS, A_OPTIONS + own) + rules).status == 0
    a, b = (load_config(tmp_path / f"out/volume-{name}.toml") for name in "ab")
    exports = [(export.path, export.audit, export.clients[0].read_only) for export in (*a.exports, *b.exports)]
    assert exports == [
        ("/srv/a/homes", "all", True),
        ("/srv/a/homes/inner", "changes", True),
        ("/srv/b/data", "changes", True),
    ]
    assert [(each.lease, each.grace, each.audit.directory, each.audit.retention) for each in (a, b)] == [
        (200, 200, "/srv/a/audit", 30 * 86400),
        (15, 120, "/srv/b/audit", 0),
    ]
    assert a.bind == a.metrics.bind == ("10.10.1.101",)
    assert a.allow == b.allow == ("10.10.1.0/24",)
    referrals = [(referral.path, referral.address) for referral in (*a.referrals, *b.referrals)]
    assert referrals == [("/srv/b/data", "10.10.1.102"), ("/srv/a/homes", "a.lab.test")]


def test_text_stays_text(write, tmp_path):
    text = """<a b="c">&amp; $(d) `e` \\ 'é' # ]]>"""
    path = f"/srv/a/{text}\n[[export]]"
    described = EXAMPLE.replace('username = "fence"', f"password = '''{text}'''")
    assert write(described.replace(A_OPTIONS, f"{A_OPTIONS}[[volume.export]]\npath = '''{path}'''\n")).status == 0
    assert ElementTree.parse(tmp_path / "out/cib.xml").find(".//nvpair[@name='password']").get("value") == text
    for name in "ab":
        assert tomllib.loads((tmp_path / f"out/volume-{name}.toml").read_text())["referral"][0]["path"] == path


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('name = "node2"', 'name = "NODE1"', "node1 is given twice"),
        ('name = "node2"', 'name = "node2 }"', "uname -n"),
        ('name = "node2"', 'nmae = "node2"', "did you mean name?"),
        ('"10.10.0.2"', '"10.10.0.2", "10.10.4.2"', "as many addresses as node1"),
        ('"10.10.3.2"', '"10.10.3.2:7789"', "not an IP address"),
        ('"10.10.3.2"', '"fd00::2"', "both hosts IPv4"),
        ('"10.10.2.2"', '"10.10.2.1"', "would switch off that one"),
        ('"10.10.2.2"', '"10.10.2.2\\naction=on"', "one line of text"),
        ('"10.10.1.102/24"', '"10.10.1.102"', "prefix"),
        ('"10.10.1.102/24"', '"10.10.1.254/24"', "given twice"),
        ('"/dev/mapper/volume-b"', '"/dev/mapper/volume-a/"', "given twice"),
        ('"/dev/mapper/volume-b"', '"/dev/x\\"; disk \\"/dev/y"', "only letters"),
        ('"/dev/mapper/volume-b"', '{ node1 = "/dev/sdb" }', "each of node1 and node2"),
        ('["uquota", "pquota"]', '["uquota,pquota"]', "several entries"),
        ('name = "b"', 'directory = "/srv/a/b"\nname = "b"', "overlaps"),
        ('name = "b"', 'export = [{ path = "/srv/a/more" }]\nname = "b"', "not on the volume"),
        ('name = "b"', 'export = [{ path = "/srv/b" }]\nname = "b"', "state_disk"),
        ('name = "b"', 'settings = { lease = "soon" }\nname = "b"', "volume b: lease"),
        ("probe =", "allow =", "put it under [common]"),
        ("allow =", "bind =", "its own address"),
        ("allow =", 'state_dir = "/var/lib/fusionpy"\nallow =', "would not move"),
        ('["10.10.1.0/24"]', '["10.10.1.5/24"]', "host bits"),
        ('audit = "changes"', "rw = true", "read_only = false"),
        ('audit = "changes"', 'audit = "changes', "close the quotes"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_nothing_is_written(write, tmp_path, old, new, cause):
    line = EXAMPLE.count("\n", 0, EXAMPLE.index(old)) + 1
    outcome = write(EXAMPLE.replace(old, new, 1))
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (1, "", 1)
    assert f"cluster.toml: line {line}: " in outcome.stderr
    assert cause in outcome.stderr
    assert not (tmp_path / "out").exists()


def test_home_quota_needs_its_mount_option(write):
    with_homes = EXAMPLE + 'homes = true\nhome_quota = "1GiB"\n'
    assert 'add "pquota"' in write(with_homes.replace(', "pquota"', "")).stderr
    assert write(with_homes).status == 0
