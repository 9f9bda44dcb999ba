"""Whoever a rule shuts out by NFS is shut out by SMB, and names stay text."""

import os
import subprocess

from support.admin import Admin, eventually, fusionpy
from support.client import ops
from support.client.constants import Status
from support.client.rpc import ALICE, User
from support.server import export
from support.smb import SmbClient, add_users


def test_each_address_has_the_rights_that_it_has_by_nfs(start_smb, new_client, directory):
    rules = [
        {"networks": ["127.0.0.0/16"]},
        {"networks": ["127.0.1.0/24"], "read_only": True},
        {"networks": ["127.0.0.128/25", "127.0.1.9"], "deny": True},
        {"networks": ["127.0.0.200"]},
    ]
    server = start_smb(export(directory, smb="data", client=rules), allow=["127.0.0.0/15"])
    handle = new_client(server).handle(directory)
    both = {"read", "write"}
    expected = {"127.0.0.5": both, "127.0.0.200": both, "127.0.1.8": {"read"}}
    for source in (*expected, "127.0.0.201", "127.0.1.9", "127.1.0.1"):
        status = new_client(server, ALICE, source=source).on(handle, ops.create(f"nfs-{source}")).status
        by_nfs = {Status.OK: both, Status.ROFS: {"read"}, Status.STALE: set()}[status]
        by_smb = set()
        for share in ("data", "data-ro"):
            with SmbClient(server, share).coming_from(source) as there:
                said = there.attempt(f"ls; mkdir smb-{source}").stderr
            by_smb |= {"read"} if b"blocks available" in said else set()
        by_smb |= {"write"} if (directory / f"smb-{source}").exists() else set()
        assert by_smb == by_nfs == expected.get(source, set()), source
    with SmbClient(server, "data").coming_from("127.1.0.1") as there:
        assert "data" not in there.run("", "--list=server")
    with SmbClient(server, "data").coming_from("127.2.0.1") as there:
        assert there.error() == "INVALID_NETWORK_RESPONSE"


def test_a_reload_ends_the_connections_that_it_shuts_out(start_smb, directory):
    server = start_smb(export(directory, smb="data"), bind=["127.0.0.1", "::1"], allow=["127.0.0.1", "::1"])
    stays, goes = SmbClient(server, "data", address="::1"), SmbClient(server, "data")

    def reload(**settings):
        server.exports = [export(directory, smb="data", **settings)]
        server.write_config()
        return Admin(server).run("reload")

    with stays.connected() as staying, goes.connected() as going:
        reload(client=[{"networks": ["::1"]}])
        assert "NT_STATUS_CONNECTION" in going("mkdir late")
        assert goes.error() == "ACCESS_DENIED"
        assert staying("mkdir early") == ""
        reload(read_only=True)
        assert "NT_STATUS_CONNECTION" in staying("mkdir late")
    eventually(lambda: goes.error() is None)
    assert goes.error("mkdir late") == "ACCESS_DENIED"
    assert os.listdir(directory) == ["early"]

    outcome = reload(all_squash=True)
    assert (outcome.status, "SMB has no guests" in outcome.stderr) == (0, True)
    assert goes.error() == "CONNECTION_REFUSED"
    assert [each["state"] for each in Admin(server).json("status")["problems"]] == ["refused"]
    assert f"cannot share {directory}" in fusionpy("config", "check", server.write_config()).stderr
    reload()
    goes.run("mkdir again")


def test_nested_exports_mounts_and_the_servers_own_directories_are_out_of_reach(start_smb, directory, attach):
    names = ["closed", "50%U", "a:b", "two  spaces", "back\\", "dot.", "日本", "line\nbreak"]
    for name in (*names, ".fusionpy-retired", "open"):
        (directory / name).mkdir()
        (directory / name / "secret").write_text("secret")
    attach("-t", "tmpfs", "mounted", directory / "mounted")
    (directory / "link").symlink_to("closed/secret")
    inner = [export(directory / name, client=[{"networks": ["192.0.2.1"]}]) for name in names]
    server = start_smb(export(directory, smb="data"), *inner)
    alice = SmbClient(server, "data")
    assert alice.names() == {"open"}
    # As Macs and Linux spell what Windows forbids.
    others = ["CLOSED", "open/../closed", "a\uf022b", "back\uf026", "dot\uf029", "line\uf00abreak", ".fusionpy-retired"]
    paths = ["link", *(f"{name}/secret" for name in (*names[:2], "two  spaces", "dot.", "日本", *others))]
    with alice.connected() as run:
        assert "NT_STATUS_" not in run("get open/secret /dev/null")
        for path in paths:
            assert "NT_STATUS_OBJECT_" in run(f'get "{path}" /dev/null'), path
        for command in ("mkdir mounted/new", "rename closed other", "mkdir .fusionpy-snapshots"):
            assert "NT_STATUS_OBJECT_" in run(command), command


def test_neither_a_short_name_nor_the_rpc_service_leads_past_the_rules(start_smb, new_directory, directory):
    shared, other, name = new_directory(directory), new_directory(directory), "closed-to-all"
    for root in (shared, other):
        (root / name).mkdir()
        (root / name / "secret").write_text("secret")
    closed = export(shared / name, client=[{"networks": ["192.0.2.1"]}])
    server = start_smb(export(shared, smb="data"), export(other, smb="other"), closed)
    short = SmbClient(server, "other").run(f"altname {name}").strip()
    assert SmbClient(server, "other").read(f"{short}/secret") == b"secret"
    alice = SmbClient(server, "data")
    assert alice.error(f"get {short}/secret /dev/null") == "OBJECT_PATH_NOT_FOUND"

    def ask(call):
        options = [option for option in alice.command()[2:] if not option.startswith("--ip-address")]
        command = ["rpcclient", *options, alice.address, f"--command={call}"]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    assert "netname: data" in ask("netshareenum")
    assert ask(f"netfilegetsec data {name}/secret") == "result was WERR_ACCESS_DENIED\n"


def test_deleting_a_link_leaves_its_target(start_smb, directory):
    (directory / "data").mkdir(0o777)
    (directory / "data").chmod(0o777)
    (directory / "data/kept").write_text("kept")
    (directory / "link").symlink_to("data")
    SmbClient(start_smb(export(directory, smb="data")), "data").attempt("deltree link; del link/kept")
    assert (directory / "data/kept").read_text() == "kept"


def test_a_path_stays_text_and_links_stay_inside_it(start_smb, directory):
    path = directory / "%U %$(HOME) [x]\n[global]\nguest ok = yes;#  \\"
    path.mkdir(0o777)
    path.chmod(0o777)
    (directory / "outside").write_text("secret")
    (path / "out").symlink_to("../outside")
    (path / "in").symlink_to("file")
    server = start_smb(export(path, smb="Café & (R'D) #1"), state_dir=str(directory / "state %U\n[x]"))
    alice = SmbClient(server, "café & (r'd) #1")
    alice.write("file", b"text")
    assert (path / "file").read_bytes() == b"text"
    server.exports[0]["read_only"] = True
    server.reload()
    assert alice.read("in") == b"text"
    assert alice.error("get out /dev/null") == "OBJECT_NAME_NOT_FOUND"
    path.rename(directory / "moved")
    path.symlink_to(directory)
    assert alice.error("get outside /dev/null") == "ACCESS_DENIED"


def test_group_0_is_refused_where_nfs_would_squash_it(start_smb, name_service, directory):
    name_service.add_user("carol", User(51003, 52003, (0,)))
    (directory / "squashed").mkdir()
    (directory / "plain").mkdir()
    server = start_smb(
        export(directory / "squashed", smb=True, root_squash=True), export(directory / "plain", smb=True)
    )
    add_users(server, "carol")
    assert [SmbClient(server, share, "carol").error() for share in ("squashed", "plain")] == ["ACCESS_DENIED", None]
    server.wait_for_line("SMB cannot squash user 0 or group 0")
