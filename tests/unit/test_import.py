"""Taking over the kernel server's exports. test_import_beside_exportfs.py holds the ordinary cases against exportfs."""

import re

import pytest
from support.imported import Machine, load, settings_for

from fusionpy.errors import StartupError
from fusionpy.exports.importing.conversion import convert
from fusionpy.exports.importing.host import Host
from fusionpy.exports.importing.tables import MAX_BYTES, read_tables

INSIDE, OUTSIDE = Machine("10.0.0.1", ("ws1.lab.example",)), Machine("192.0.2.7")
ANOTHER_HOST = Host()


class Outcome:
    def __init__(self, text, notes):
        self.text, self.config = text, load(text) if text else None
        self.notes = [re.sub(r"/\S+/exports:", "", str(note)) for note in notes]
        self.exports = {export.path: export for export in self.config.exports} if text else {}

    def gives(self, machine, path="/a"):
        granted = settings_for(self.config, path, machine) if self.config else []
        return " ".join(f"{flavor}:{'ro' if settings.read_only else 'rw'}" for flavor, settings in granted)


@pytest.fixture
def imported(tmp_path):
    def imported(content, host=ANOTHER_HOST):
        (tmp_path / "exports").write_bytes(content.encode() if isinstance(content, str) else content)
        return Outcome(*convert(read_tables([f"{tmp_path}/exports"]), host))

    return imported


def test_the_result_has_only_the_keys_that_it_needs(imported):
    outcome = imported("/a 10.0.0.0/24(rw,no_root_squash) ws1 ws2\n/a/b *(all_squash,anonuid=150,mp)\n")
    assert outcome.text.split("\n\n") == [
        'bind = ["0.0.0.0", "::"]\nallow = ["*"]',
        '[[export]]\npath = "/a"',
        '[[export.client]]\nnetworks = ["ws1", "ws2"]\nread_only = true',
        '[[export.client]]\nnetworks = ["10.0.0.0/24"]\nread_only = false\nroot_squash = false',
        '[[export]]\npath = "/a/b"\nmount_point = true\nread_only = true\nall_squash = true\nanonymous_uid = 150\n',
    ]


def test_a_long_list_has_a_line_for_each_client(imported):
    hosts = [f"workstation-{number}.lab.example" for number in range(9)]
    outcome = imported(f"/a {' '.join(hosts)}")
    assert outcome.config.allow == outcome.exports["/a"].clients[0].networks == tuple(hosts)
    assert max(map(len, outcome.text.splitlines())) < 40


def test_harmless_options_and_dead_names_give_no_note(imported):
    options = "async,no_wdelay,subtree_check,nohide,no_acl,pnfs,insecure_locks,nordirplus,fsid=7,xprtsec=none"
    outcome = imported(f"/a retired(ro) 10.0.0.0/24(rw,{options})")
    assert (outcome.gives(INSIDE), outcome.notes) == ("sys:rw", [])


def test_ipv6_is_bound_only_if_the_host_has_it(imported):
    class WithoutIPv6(Host):
        has_ipv6 = False

    assert imported("/a ws1").config.bind == ("0.0.0.0", "::")
    assert imported("/a ws1", WithoutIPv6()).config.bind == ("0.0.0.0",)


def test_kerberos_gets_its_table_or_is_a_loss(imported):
    class WithoutKeytab(Host):
        kerberos_fault = "no keytab"

    content = "/a 10.0.0.1(sec=krb5p,rw,sec=sys,ro) *(sec=krb5)"
    whole, partial = imported(content), imported(content, WithoutKeytab())
    assert (whole.gives(INSIDE), whole.gives(OUTSIDE), whole.notes) == ("krb5p:rw sys:ro", "krb5:ro", [])
    assert (partial.gives(INSIDE), partial.gives(OUTSIDE), partial.config.kerberos) == ("sys:ro", "", None)
    assert partial.notes == ["1: loss: Kerberos is left out: no keytab"]


@pytest.mark.parametrize(
    ("written", "path"),
    [(r"/a\042\012\177\033\134", '/a"\n\x7f\x1b\\'), (r"/a\9#b", r"/a\9#b"), (r"/a\134040b", "/a b")],
)
def test_odd_paths_survive(imported, written, path):
    outcome = imported(f"{written} *(rw)")
    assert list(outcome.exports) == [path]
    assert outcome.text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("clients", "inside", "outside", "note"),
    [
        ("10.0.0.1 (rw)", "sys:ro", "sys:rw", "remark: the space gives (rw) to every host, not to 10.0.0.1"),
        ("10.0.0.1 -rw", "sys:ro", "sys:rw", "remark: no client follows -rw, so every host gets /a"),
        ("10.0.0.0/16(ro) 10.0.0.0/24(rw)", "sys:ro", "", "remark: 10.0.0.0/24 has no effect"),
        ("10.0.0.0(rw)", "", "", "remark: 10.0.0.0 is the one host 10.0.0.0"),
        ("012.1(rw)", "sys:rw", "", "remark: 012.1 is the one host 10.0.0.1"),
        ("ws[1-16].*(rw)", "sys:rw", "", "remark: ws[1-16].* means ws[16].*,"),
        ("ws[!2].*(rw)", "", "", "remark: ws[!2].* means ws[2].*,"),
        ("*(rw,fsid=0)", "sys:rw", "sys:rw", "remark: clients must mount /a as HOST:/"),
        ("0.0.0.0/0(rw) *", "sys:ro", "sys:ro", "loss: 0.0.0.0/0 is left out: under knfsd a prefix of 0 matches no"),
        ("10.0.0.*(rw)", "", "", "loss: 10.0.0.* is left out: that is not a wildcard for host names"),
        ("10.0.0.0/33(rw)", "", "", "loss: 10.0.0.0/33 is left out: '33' is not a prefix"),
        ("10.0.0.1,10.0.0.2(rw)", "", "", "loss: 10.0.0.1,10.0.0.2 is left out: that is neither"),
        ("::ffff:10.0.0.1(rw)", "", "", "loss: ::ffff:10.0.0.1 is left out: write the address as 10.0.0.1"),
        ("10.0.0.1/255.0.0.255 *(rw)", "", "sys:rw", "loss: 10.0.0.0/8 shut out: the netmask"),
        ("gss/krb5(rw) 10.0.0.1", "sys:ro", "", "loss: gss/krb5 is left out: that form is obsolete"),
        ("-rw -insecure 10.0.0.1", "sys:rw", "", "loss: -insecure is left out: exportfs takes a second list"),
        ("10.0.0.1(refer=/a@other) *", "", "sys:ro", "loss: 10.0.0.1 is shut out, because of refer"),
        ("10.0.0.1(anonuid=-1) *", "", "sys:ro", "loss: 10.0.0.1 is shut out, because of anonuid"),
        ("10.0.0.1(mp=/a) *(mp=/b)", "sys:ro", "", "loss: * is shut out, because of mountpoint"),
        ("10.0.0.1(mp) *", "sys:ro", "sys:ro", "loss: mountpoint applies to all clients of /a"),
        ("-xprtsec=none:tls 10.0.0.1(rw) ws2", "sys:rw", "", "remark: put the server's certificate in /etc"),
        ("10.0.0.1(rw,security_label)", "sys:rw", "", "loss: security_label is left out"),
    ],
)
def test_each_note_comes_once_with_its_line(imported, clients, inside, outside, note):
    outcome = imported(f"# first\n/a \\\n  {clients}")
    assert (outcome.gives(INSIDE), outcome.gives(OUTSIDE)) == (inside, outside)
    assert [text[: len(note) + 3] for text in outcome.notes] == [f"3: {note}"]


def test_xprtsec_is_carried_over_as_the_weakest_mode_named(imported):
    outcome = imported("/a 10.0.0.1(xprtsec=mtls) 10.0.0.2(xprtsec=mtls:tls) 10.0.0.3(xprtsec=none:mtls) 10.0.0.4")
    export = outcome.exports["/a"]
    modes = {network: export.under(rule).xprtsec for rule in export.clients for network in rule.networks}
    assert list(modes.items()) == [
        (f"10.0.0.{n}/32", mode) for n, mode in enumerate(("mtls", "tls", "none", "none"), 1)
    ]
    assert [note.split(" ")[1:4] for note in outcome.notes] == [
        ["remark:", "under", "xprtsec=mtls"],
        *[["remark:", "put", "the"]] * 2,
    ]


def test_an_inner_export_inherits_and_is_kept_even_if_it_only_shuts_out(imported):
    outcome = imported("/a *(rw)\n/a/b 10.0.0.1(squash_uids=5)\n/c 10.0.0.1(squash_uids=5)")
    assert list(outcome.exports) == ["/a", "/a/b"]
    inner = outcome.exports["/a/b"]
    assert (inner.inherit_rules, [rule.deny for rule in inner.clients]) == (True, [True])


def test_what_lies_outside_the_first_root_is_a_loss(imported):
    outcome = imported("/v4/b *\n/v4 *(fsid=root)\n/home *\n/second *(fsid=0)")
    assert {path: export.pseudo_path for path, export in outcome.exports.items()} == {"/v4/b": None, "/v4": "/"}
    assert [note.split(": ")[:3] for note in outcome.notes[1:]] == [
        ["3", "loss", "/home is left out"],
        ["4", "loss", "fsid=0 is left out"],
        ["4", "loss", "/second is left out"],
    ]


def test_exports_keep_their_places_under_a_root_that_cannot_be_served(imported):
    class WithRootOnTmpfs(Host):
        def fault_of(self, export):
            return "it is on tmpfs" if export.path == "/v4" else None

    outcome = imported("/v4 *(fsid=0)\n/v4/a *\n/v4/a/b *", WithRootOnTmpfs())
    assert {path: export.pseudo_path for path, export in outcome.exports.items()} == {"/v4/a": "/a", "/v4/a/b": None}


@pytest.mark.parametrize(
    ("line", "paths", "loss"),
    [
        (b'"/b *', ["/a"], "a quotation mark is never closed"),
        (b"/b *(rw, sync)", ["/a"], "'*(rw,' is not client(option,option)"),
        (b"/b *(readonly)", ["/a"], "'readonly' is not an option of exports(5)"),
        (b"/b *(sec=spkm3)", ["/a"], "the unknown flavour 'spkm3'"),
        (b"/b " + b"x" * 512, ["/a"], "longer than 511 bytes"),
        (b"\r", ["/a"], "the empty line has a Windows line end"),
        (b"b ws1(rw)", ["/a", "/c"], "'b' is not an absolute path"),
        (b"/b ws1 \\ ", ["/a", "/b", "/c"], "only as its very last character"),
        (b"/b ws1 /d", ["/a", "/b", "/c"], "a path stands where a client should"),
        (b"/caf\xe9 *", ["/a", "/c"], "paths that are UTF-8"),
        (rb"/b\000 *", ["/a", "/c"], "that cannot be a path"),
    ],
)
def test_a_bad_line_costs_what_it_costs_under_exportfs(imported, line, paths, loss):
    outcome = imported(b"/a *\n" + line + b"\n/c *\n")
    assert list(outcome.exports) == paths
    (note,) = outcome.notes
    assert re.match(f"2: loss: .*{re.escape(loss)}", note), note


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("/a *".encode("utf-8-sig"), "1: the file begins with a byte-order mark"),
        ("/a *".encode("utf-16"), "1: the file begins with a byte-order mark"),
        ("/a *".encode("utf-16-le"), "1: this is not plain text"),
        ("# Ours\r/a *\r", "1: a line ends in a carriage return alone"),
        ("# Ours\nEXPORT\n{\n  Path = /a;\n}\n", "2: this is a file of NFS-Ganesha"),
        ("/a            \t<world>(sync,wdelay,hide,sec=sys,rw)\n", "1: this is the output of `exportfs -v`"),
        ("/srv/a/long/path\n\t\t10.0.0.1(sync,wdelay,hide,sec=sys,rw)\n", "1: this is the output of `exportfs -v`"),
        ("Export list for server:\n/a 10.0.0.1\n", "1: this is the output of `showmount`"),
        ('[[export]]\npath = "/a"\n', "1: this is a configuration file already"),
        ('/a *\n/b "" *\n', "2: exportfs loses its place"),
        ("/a *\n/b \f*\n", "2: exportfs loses its place"),
        (b"#" * (MAX_BYTES + 1), " the import reads at most 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_another_kind_of_file_is_refused_by_name(imported, content, cause):
    with pytest.raises(StartupError, match=f"exports:{re.escape(cause)}"):
        imported(content)
