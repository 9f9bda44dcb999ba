"""A server's own Samba: its users, its life, and what the commands say of it."""

import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import service
from support.admin import Admin, eventually, fusionpy, get
from support.client.rpc import ALICE
from support.server import export
from support.smb import SmbClient, free_port

from fusionpy.smb import programs
from fusionpy.smb.daemon import is_alive
from fusionpy.smb.directories import Directories


def smbd_of(server) -> psutil.Process:
    (process,) = [each for each in psutil.Process(server.pid).children() if each.name() == "smbd"]
    return process


def test_only_a_user_with_a_password_gets_in_and_only_encrypted(start_smb, directory):
    server = start_smb(export(directory, smb="data"), users=("alice", "root"))
    alice = SmbClient(server, "data")
    alice.write("file", b"text")
    assert alice.read("file") == b"text"
    status = (directory / "file").stat()
    assert (status.st_uid, status.st_gid, status.st_mode) == (ALICE.uid, ALICE.gid, 0o100644)

    assert SmbClient(server, "data", password="wrong").error() == "LOGON_FAILURE"
    assert SmbClient(server, "data", "bob").error() == "LOGON_FAILURE"
    assert SmbClient(server, "data", "", password="").error() == "ACCESS_DENIED"
    assert SmbClient(server, "data", "root").error() == "ACCESS_DENIED"
    assert alice.error("ls", "--max-protocol=SMB2_10") == "NOT_SUPPORTED"
    with alice.coming_from("127.0.0.1", wire := bytearray()) as overheard:
        assert "text" in overheard.run("get file -", "--option=client smb encrypt=off")
    assert b"\xfdSMB" in wire
    assert (b"text" in wire, "file".encode("utf-16-le") in wire) == (False, False)


def test_commands_change_and_take_away_a_password(start_smb, name_service, directory):
    server = start_smb(export(directory, smb="data"))

    def smb(*arguments, password=""):
        command = [sys.executable, "-m", "fusionpy", "smb", *arguments, "--config", server.write_config()]
        done = subprocess.run(command, input=password, text=True, capture_output=True, env=name_service.environment)
        return done.returncode, done.stdout + done.stderr

    password = " pä'ss\\ $x "
    assert smb("add", "alice", password=f"{password}\r\n") == (0, "Set the SMB password of alice.\n")
    assert smb("list", "--json") == (0, '{"users": ["alice"]}\n')
    alice = SmbClient(server, "data", password=password)
    with alice.connected() as run, SmbClient(server, "IPC$", password=password).connected() as run_without_share:
        assert smb("remove", "alice") == (0, "Removed the SMB password of alice.\n")
        assert "NT_STATUS_CONNECTION" in run("ls")
        assert "NT_STATUS_ACCESS_DENIED" in run_without_share("tcon data")
    assert alice.error() == "LOGON_FAILURE"


@pytest.mark.parametrize(
    ("arguments", "password", "complaint"),
    [
        (["add", "no-such-user"], "secret", "needs an account that getent passwd shows"),
        (["add", "root"], "secret", "SMB never admits"),
        (["add", "daemon"], "\n", "the password is empty"),
        (["remove", "daemon"], "", "has no SMB password"),
        (["join", "admin"], "secret", "names no domain"),
    ],
)
def test_bad_command_is_refused(tmp_path, monkeypatch, arguments, password, complaint):
    (file := tmp_path / "server.toml").write_text(f'state_dir = "{tmp_path}/state"\n[[export]]\npath = "/srv"\n')
    monkeypatch.setattr(sys, "stdin", io.StringIO(password))
    outcome = fusionpy("smb", *arguments, "--config", file)
    assert outcome.status == 1
    assert complaint in outcome.stderr


def test_samba_is_watched_started_again_and_ends_with_the_server(start_smb, directory):
    capabilities = "".join(f",+{name[4:].lower()}" for name in service.setting("CapabilityBoundingSet"))
    as_under_the_unit = ["setpriv", "--no-new-privs", f"--bounding-set=-all{capabilities}"]
    server = start_smb(export(directory, smb="data"), embedded=False, launcher=as_under_the_unit)
    admin, alice, port = Admin(server), SmbClient(server, "data"), server.settings["smb"]["port"]
    assert f"SMB: serving on 127.0.0.1:{port}\n  smb://127.0.0.1:{port}/data\n" in server.report
    with alice.connected():
        assert f"data ({directory}): read-write from 127.0.0.0/8" in admin.text("status")
        assert admin.json("status")["smb"]["connections"] == 1
        assert admin.text("clients").split()[5:7] == ["alice", "127.0.0.1"]
        (client,) = admin.json("clients")["smb_clients"]
        assert (client["uid"], client["shares"]) == (ALICE.uid, ["data"])
        assert "Samba (SMB)" in admin.text("health")
        findings = {
            each["check"]: each["verdict"] for each in json.loads(admin.run("doctor", "--json").stdout)["findings"]
        }
        assert (findings["smb.path"], findings["smb.users"]) == ("ok", "ok")

        first = smbd_of(server)
        family = first.children()
        first.suspend()
        assert "smbd does not answer" in admin.run("health", "--timeout=1").stdout
        first.kill()
        eventually(lambda: alice.error() is None)
        assert not any(map(is_alive, family))

    with alice.connected():
        family = psutil.Process(server.pid).children(recursive=True)
        os.kill(server.pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, family)))
    server.kill()
    server.start()
    # Listing the shares makes Samba start further daemons.
    assert "data" in alice.run("", "--list=server")
    run = Directories(server.settings["state_dir"]).run
    server.stop()
    assert [each for each in psutil.process_iter(["cmdline"]) if str(run) in " ".join(each.info["cmdline"] or ())] == []
    assert not run.exists()


def test_nfs_is_served_while_another_samba_has_the_port(start_server, new_client, directory):
    with socket.create_server(("127.0.0.1", port := free_port())):
        server = start_server(export(directory, smb="data"), smb={"port": port}, metrics={"port": 0})
        new_client(server).handle(directory)
        health = Admin(server).run("health")
        assert health.status == 1
        assert re.search(rb'kind="smb".*} 0.0', get(Admin(server).metrics_address, "/metrics")[1])
        assert f"cannot listen on 127.0.0.1:{port}: Address already in use; if that is the host's own" in health.stdout
    eventually(lambda: Admin(server).run("health").status == 0)
    server.stop()


def test_without_a_share_samba_is_not_needed(start_server, directory, monkeypatch):
    server = start_server(directory)
    assert psutil.Process(server.pid).children() == []
    assert not Directories(server.settings["state_dir"]).run.exists()
    assert not Path(server.settings["state_dir"], "smb").exists()
    assert Admin(server).json("status")["smb"] is None

    monkeypatch.setattr(programs.shutil, "which", lambda *arguments, **options: None)
    assert fusionpy("config", "check", server.write_config()).status == 0
    server.exports = [export(directory, smb=True)]
    assert (
        "smbd is not installed; run deploy/install --smb" in fusionpy("config", "check", server.write_config()).stderr
    )
