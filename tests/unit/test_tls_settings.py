"""The [tls] table, its files, and what doctor and SMB make of them."""

import ipaddress
import re
import subprocess
from pathlib import Path

import pytest
from support.certificates import Authority
from support.machines import Machine, judged

from fusionpy._native.transport import x509
from fusionpy.config import ClientRule, Config, Export, load_config
from fusionpy.config.tls import Tls
from fusionpy.doctor import tls
from fusionpy.errors import StartupError
from fusionpy.rpc.certificates import load_credentials
from fusionpy.smb.shares import plan_shares
from fusionpy.vfs.layout import lay_out
from fusionpy.vfs.rules import requiring, rules_of

TABLE = "[tls]\ncertificate = '/c'\nkey = '/k'\n"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "server.toml").write_text(text)
        return load_config(tmp_path / "server.toml")

    return load


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("xprtsec = 'tls'", "line 3: export.xprtsec: /a requires tls; add a [tls] table"),
        (
            f"[[export.client]]\nnetworks = ['*']\nxprtsec = 'mtls'\n{TABLE}",
            "line 5: export.client.xprtsec: /a requires",
        ),
        (f"xprtsec = 'tls:mtls'\n{TABLE}", "export.xprtsec: expected one of none, tls, mtls"),
        ("[tls]\ncertificate = '/c'", "tls.key: missing"),
        ("[tls]\ncertificate = 'c'\nkey = '/k'", "tls.certificate: 'c' is not absolute"),
    ],
)
def test_a_bad_setting_is_named(load, settings, complaint):
    with pytest.raises(StartupError, match=re.escape(complaint)):
        load(f"[[export]]\npath = '/a'\n{settings}")


def test_the_documented_example_loads(load):
    (example,) = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/tls.md").read_text(), re.DOTALL)
    assert load(example).exports[0].xprtsec == "mtls"


def test_files_as_people_save_them_give_the_same_chain(authority, tmp_path):
    own = Authority(tmp_path, "Servers", authority).issue("nas", "nas.lab.test")
    clean = load_credentials(Tls(str(own.certificate), str(own.key)))
    text = f"Bag Attributes\n{own.key.read_text()}\n\nsubject=nas\n{own.certificate.read_text()}".rstrip()
    for encoding, start in (("utf-8", 0), ("utf-8-sig", text.index("-----"))):
        (both := tmp_path / "both.pem").write_text(text[start:], encoding, newline="\r\n")
        chain = load_credentials(Tls(str(both), str(both))).chain
        assert [each.pem for each in chain] == [each.pem for each in clean.chain]
    assert len(clean.chain) == 2


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("rm $CERTIFICATE", r"tls.certificate: cannot read .*: No such file"),
        ("rm $KEY; mkfifo $KEY", r"tls.key: .* is not a file"),
        (
            "openssl x509 -in $CERTIFICATE -outform DER -out der; mv der $CERTIFICATE",
            "holds no certificate; give a file in PEM",
        ),
        ("sed -i 3d $CERTIFICATE", r"tls.certificate: .* is damaged"),
        ("openssl pkey -in $KEY -aes128 -passout pass:word -out new; mv new $KEY", "take off its password"),
        ("cat $AUTHORITY $CERTIFICATE >new; mv new $CERTIFICATE", "put the host's own certificate first"),
        ("openssl genpkey -algorithm ed25519 -out $KEY", "is not the key of the certificate for CN=nas"),
        (": >$AUTHORITY", r"tls.authority: .* holds no certificate"),
        ("truncate -s 17M $AUTHORITY", "is larger than 16 MiB"),
    ],
)
def test_a_bad_file_is_named(authority, tmp_path, command, complaint):
    settings = authority.settings()
    names = "".join(f"{key.upper()}={path}; " for key, path in settings.items())
    subprocess.run(["sh", "-ec", names + command], cwd=tmp_path, check=True)
    with pytest.raises(StartupError, match=complaint):
        load_credentials(Tls(**settings))


def examine(tmp_path, settings):
    config = Config((Export("/a"),), tls=Tls(**settings))
    return judged(tls.examine(Machine(tmp_path / "root"), config, config.tls, None))


def test_doctor_passes_a_good_certificate(authority, tmp_path):
    lines = examine(tmp_path, authority.settings(Authority(tmp_path, "Servers", authority).issue("nas", "127.0.0.1")))
    assert [name for name, line in lines.items() if not line.startswith("ok")] == ["tls.kernel"]
    assert {"tls.names", "tls.chain", "tls.expiry", "tls.key"} <= lines.keys()


@pytest.mark.parametrize(
    ("names", "days", "check", "start"),
    [
        ((), 365, "tls.names", "problem: it has no subjectAltName"),
        (("other.lab.test",), 365, "tls.names", "warning: it names DNS:other.lab.test, but none of"),
        (("*.lab.test",), 365, "tls.names", "warning: it names DNS:*.lab.test, and RPC over TLS allows no wildcard"),
        (("127.0.0.1",), 13, "tls.expiry", "warning:"),
        (("127.0.0.1",), -1, "tls.expiry", "problem:"),
    ],
)
def test_doctor_checks_names_and_expiry(authority, tmp_path, names, days, check, start):
    assert examine(tmp_path, authority.settings(authority.issue("nas", *names, days=days)))[check].startswith(start)


def test_doctor_checks_the_chain_the_keys_mode_and_the_revocation_list(authority, tmp_path):
    foreign = Authority(tmp_path, "Other CA").issue("nas", "127.0.0.1")
    foreign.key.chmod(0o644)
    authority.path.write_bytes(authority.pem + authority.revocations(days=-1))
    lines = examine(tmp_path, authority.settings(foreign))
    assert lines["tls.chain"].startswith("unchecked: its chain ends at CN=Other CA")
    assert lines["tls.key"].startswith("problem: the key's mode is 0644")
    assert lines["tls.expiry"].startswith(f"problem: {authority.path} expired")
    foreign.certificate.write_bytes(foreign.certificate.read_bytes() + authority.pem)
    assert examine(tmp_path, authority.settings(foreign))["tls.chain"].startswith("problem: its chain does not hold")


def test_revocation_reaches_every_certificate_below_the_authority(authority, tmp_path):
    machines = Authority(tmp_path, "Machines", authority)
    leaf = machines.issue("ws7")

    def fault(*trusted):
        return x509.Authority(b"".join(trusted)).fault_of(x509.certificates_in(leaf.certificate.read_bytes()), True)

    assert fault(authority.pem, authority.revocations(), machines.revocations()) is None
    assert fault(authority.pem, authority.revocations(machines), machines.revocations()) == "certificate revoked"
    assert fault(authority.pem, machines.revocations()) == "unable to get certificate CRL"
    for above in (b"", authority.revocations(), authority.pem + authority.revocations()):
        assert fault(machines.pem, above, machines.revocations()) is None
        assert fault(machines.pem, above, machines.revocations(leaf)) == "certificate revoked"
    assert fault(machines.pem, authority.revocations()) == "unable to get certificate CRL"


def test_an_issuers_earlier_revocation_list_may_expire(authority, tmp_path):
    authority.path.write_bytes(authority.pem + authority.revocations(days=-1) + authority.revocations(days=30))
    assert examine(tmp_path, authority.settings())["tls.expiry"].startswith("ok")


def test_a_certificate_stands_in_for_the_port_of_an_inherited_rule():
    (rule, _) = requiring("mtls", rules_of(Export("/srv"), has_kerberos=False))
    assert [(each.xprtsec.name, each.privileged_port) for each in rule.options] == [("MTLS", False)]


@pytest.mark.parametrize("settings", [{"xprtsec": "tls"}, {"clients": (ClientRule(("*",), xprtsec="mtls"),)}])
def test_smb_does_not_share_what_requires_tls(directory, settings):
    config = Config((Export(str(directory), smb=True, **settings),), tls=Tls("/c", "/k", "/a"))
    plan = plan_shares(config, lay_out(config).exports, [ipaddress.ip_network("127.0.0.0/8")])
    assert (plan.shares, "xprtsec" in plan.refused[str(directory)].cause) == ([], True)
