"""Which shares the settings give. features/smb has what Samba makes of them."""

import ipaddress
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionpy.config import ClientRule, Config, Export
from fusionpy.config.kerberos import Kerberos
from fusionpy.config.smb import Smb, share_name
from fusionpy.config.tls import Tls
from fusionpy.errors import StartupError
from fusionpy.smb import shares
from fusionpy.smb.networks import divide
from fusionpy.vfs.layout import lay_out
from fusionpy.vfs.rules import Rule

LAB = ipaddress.ip_network("192.0.2.0/24")
DOMAIN = {"smb": Smb(domain="ad.example")}
# The ends of both families, where a mistake would mix them up.
BLOCKS = [ipaddress.ip_network(text) for text in ("255.255.255.240/28", "::/124")]
NETWORKS = st.sampled_from(
    [
        *(each for block in BLOCKS for bits in range(5) for each in block.subnets(bits)),
        *map(ipaddress.ip_network, ("0.0.0.0/0", "::/0")),
    ]
)


@given(st.lists(NETWORKS, max_size=8), st.lists(NETWORKS, max_size=4))
def test_each_admitted_address_goes_to_the_first_rule_that_holds_it(networks, admitted):
    rules = [Rule(network, []) for network in networks]
    divided = list(divide(rules, admitted))
    for address in (address for block in BLOCKS for address in block):
        first = [id(rule) for rule in rules if address in rule.network and any(address in each for each in admitted)]
        assert [id(rule) for rule, held in divided for each in held if address in each] == first[:1]


def plan(*exports, admitted=(LAB,), **settings):
    """With a [kerberos] table if an export names a flavour."""
    names_flavor = any(each.security for export in exports for each in (export, *(export.clients or ())))
    config = Config(exports, kerberos=Kerberos() if names_flavor else None, **settings)
    return shares.plan_shares(config, lay_out(config).exports, admitted)


def only(networks, **settings):
    return (ClientRule((networks,), **settings),)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"all_squash": True}, "SMB has no guests"),
        ({"security": ("none",)}, "SMB has no guests"),
        ({"security": ("krb5p",)}, "needs Kerberos"),
        ({"clients": (*only("*"), *only("192.0.2.7", all_squash=True))}, "everyone from 192.0.2.7/32 is anonymous"),
        ({"clients": (*only("*"), *only("ws1.lab.example", deny=True))}, "cannot apply the rule for ws1.lab.example"),
        ({"clients": only("@trusted")}, "cannot apply the rule for @trusted"),
        ({"clients": only("198.51.100.0/24")}, "no rule admits a network"),
    ],
)
def test_a_rule_that_cannot_be_carried_over_refuses_the_share(directory, settings, cause):
    planned = plan(Export(str(directory), smb=True, **settings))
    assert planned.shares == []
    assert cause in planned.refused[str(directory)].cause


@pytest.mark.parametrize("settings", [{"xprtsec": "tls"}, {"clients": only("*", xprtsec="mtls")}])
def test_an_export_that_requires_tls_is_not_shared(directory, settings):
    planned = plan(Export(str(directory), smb=True, **settings), tls=Tls("/certificate", "/key", "/authority"))
    assert planned.shares == []
    assert "its setting xprtsec" in planned.refused[str(directory)].cause


def test_a_setting_that_is_not_known_to_be_safe_refuses_the_share(directory, monkeypatch):
    monkeypatch.setattr(shares, "_KNOWN_SETTINGS", shares._KNOWN_SETTINGS - {"cache"})
    monkeypatch.setattr(shares, "_KNOWN_OPTIONS", shares._KNOWN_OPTIONS - {"cross_mounts"})
    path = str(directory)
    assert plan(Export(path, smb=True)).refused == {}
    assert "its setting cache" in plan(Export(path, smb=True, cache=False)).refused[path].cause
    by_rule = Export(path, smb=True, clients=only("*", cross_mounts=True))
    assert "its setting cross_mounts" in plan(by_rule).refused[path].cause


def test_a_domains_users_get_what_kerberos_gives_and_local_ones_what_sys_does(directory):
    rules = (*only("*", security=("sys",), read_only=True), *only("*", security=("krb5p",)))
    export = Export(str(directory), smb=True, clients=rules)
    assert [share.read_only for share in plan(export).shares] == [True]
    assert [share.read_only for share in plan(export, **DOMAIN).shares] == [False]


def test_names_in_allow_admit_nobody_and_inherited_rules_count(directory):
    (directory / "inner").mkdir()
    outer = Export(str(directory), clients=only("192.0.2.0/25", read_only=True))
    inner = Export(str(directory / "inner"), smb=True, inherit_rules=True, clients=only("192.0.2.200"))
    planned = plan(outer, inner, admitted=(LAB, "*.lab.example"))
    assert [(share.name, share.read_only, list(map(str, share.networks))) for share in planned.shares] == [
        ("inner", False, ["192.0.2.200/32"]),
        ("inner-ro", True, ["192.0.2.0/25", "192.0.2.200/32"]),
    ]


@pytest.mark.parametrize(
    ("mode", "owner", "is_shared"), [(0o755, 0, True), (0o1777, 0, True), (0o775, 0, False), (0o755, 1001, False)]
)
def test_users_must_be_unable_to_rename_the_way_to_a_nested_export(directory, mode, owner, is_shared):
    (directory / "way" / "inner").mkdir(parents=True)
    os.chown(directory, owner, 0)
    directory.chmod(mode)
    planned = plan(Export(str(directory), smb=True), Export(str(directory / "way" / "inner"), read_only=True))
    assert [share.hidden for share in planned.shares] == [("inner",)] * is_shared
    assert ["could rename" in fault.cause for fault in planned.refused.values()] == [True] * (not is_shared)


@pytest.mark.parametrize(
    ("path", "name"), [("/srv/data", "data"), ("/srv/Homes", "home"), ("/", "root"), ("/a/%U [é]\n\\", "_U__é___")]
)
def test_a_share_is_named_after_its_directory(path, name):
    assert share_name(True, path) == name


@pytest.mark.parametrize(
    "name",
    ["", "%U", "a]\n[b", "a\n", "a\\", "a;b", " a", "a  b", "..", "GLOBAL", "glo bal", "homes", "IPC$", "true", 1],
)
def test_a_name_that_would_not_stay_text_is_refused(name):
    with pytest.raises(StartupError, match=r"^export\.smb: "):
        Export("/srv", smb=name)


@pytest.mark.parametrize("second", [True, "DATA", "data-ro"])
def test_two_shares_cannot_have_one_name(second):
    with pytest.raises(StartupError, match="both /a/data and /b/data need the share name"):
        Config((Export("/a/data", smb=True), Export("/b/data", smb=second)))


@pytest.mark.parametrize(
    "settings", [{"name": "%h"}, {"name": "a\n"}, {"workgroup": "A B"}, {"domain": "ad"}, {"port": 0}]
)
def test_a_bad_table_is_refused(settings):
    with pytest.raises(StartupError, match=rf"^smb\.{next(iter(settings))}: "):
        Smb(**settings)
