"""What a server that starts prints, whom it answers and how it stops."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest
from support.client import ops
from support.client.constants import Status
from support.client.nfs import Client
from support.client.tcp import TcpConnection

import fusionpy

XID = 7
# A record with an NFSv4 NULL call, and the one with its reply.
NULL_CALL = struct.pack(">11I", 1 << 31 | 40, XID, 0, 2, 100003, 4, 0, 0, 0, 0, 0)
NULL_REPLY = struct.pack(">7I", 1 << 31 | 24, XID, 1, 0, 0, 0, 0)


def is_answered(port, source="127.0.0.1"):
    try:
        with socket.create_connection(("127.0.0.1", port), 30, (source, 0)) as connection:
            connection.sendall(NULL_CALL)
            return connection.makefile("rb").read(len(NULL_REPLY)) == NULL_REPLY
    except ConnectionError:
        return False


def mount_arguments(serving):
    """What each TCP mount line would pass to mount, if pasted into a shell."""
    stand_in = r"""mount() { printf '%s\0' "$@"; }; """
    lines = (line for line in serving.lines if line.startswith("  mount") and "proto=tcp" in line)
    outputs = (subprocess.check_output(["bash", "-c", stand_in + line]) for line in lines)
    return [os.fsdecode(output).split("\0")[:-1] for output in outputs]


def test_version_and_help(spawn):
    assert spawn("--version").communicate() == (f"fusionpy {fusionpy.__version__}\n".encode(), b"")
    process = spawn("serve", "--help")
    assert b"[default: 20049]" in process.communicate()[0]
    assert process.returncode == 0


def test_without_rdma_it_says_so_and_serves_tcp(start, free_settings, directory, without_rdma):
    serving = start("serve", directory, *free_settings, within=without_rdma)
    listening, mount, rdma, *remedy, admitted, who = serving.lines
    assert listening == f"TCP: listening on 127.0.0.1:{serving.port}"
    assert mount == f"  mount -t nfs -o proto=tcp,port={serving.port} 127.0.0.1:{directory} /mnt"
    assert rdma.startswith("RDMA: off: ")
    assert "soft-RoCE" in "".join(remedy)
    assert all(line.startswith("  ") for line in remedy)
    assert (admitted, who) == (f"Admitted to {directory}:", "  127.0.0.0/8: read-write, sec=sys, privileged TCP ports")
    assert is_answered(serving.port)


@pytest.mark.parametrize(
    "name", [b"two words", b"it's", b'$HOME `true` "a";b\\', "模型".encode(), b"a\nb\x1b[2J", b"caf\xe9'"]
)
def test_mount_lines_can_be_pasted_whatever_the_directory_is_called(start, free_settings, directory, name):
    export = directory / os.fsdecode(name)
    export.mkdir()
    serving = start("serve", export, *free_settings)
    options = f"proto=tcp,port={serving.port}"
    assert mount_arguments(serving) == [["-t", "nfs", "-o", options, f"127.0.0.1:{export}", "/mnt"]]
    assert all(line.isprintable() for line in serving.lines)


def test_a_relative_link_is_served_under_its_own_absolute_name(start, free_settings, directory):
    (directory / "real").mkdir()
    (directory / "link").symlink_to("real")
    serving = start("serve", "./link/", *free_settings, cwd=directory)
    assert [arguments[4] for arguments in mount_arguments(serving)] == [f"127.0.0.1:{directory}/link"]


def test_wildcards_give_a_mount_line_for_each_real_address(start, free_settings, directory, without_rdma):
    script = 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"'
    within = (*without_rdma, "unshare", "--net", "sh", "-c", script, "sh")
    options = ("--bind", "0.0.0.0", "--bind", "::", "--allow", "192.0.2.0/24", "--port", "2049")
    serving = start("serve", directory, *free_settings, *options, within=within)
    assert "TCP: listening on [::]:2049" in serving.lines
    assert [arguments[3:5] for arguments in mount_arguments(serving)] == [
        ["proto=tcp,port=2049", f"192.0.2.1:{directory}"],
        ["proto=tcp,port=2049", f"127.0.0.1:{directory}"],
        # mount.nfs takes proto=tcp to mean IPv4.
        ["proto=tcp6,port=2049", f"[::1]:{directory}"],
    ]


def test_a_configuration_file_serves_several_directories(start, directory, tmp_path):
    settings = f'port = 0\nrdma_port = 0\nsoft_fabric_port = 0\nstate_dir = "{tmp_path}/state"\n'
    for name in "ab":
        (directory / name).mkdir()
        settings += f'[[export]]\npath = "{directory / name}"\n'
    (tmp_path / "server.toml").write_text(settings)
    serving = start("serve", "--config", "server.toml", cwd=tmp_path)
    sources = [arguments[4] for arguments in mount_arguments(serving)]
    assert sources == [f"127.0.0.1:{directory}/a", f"127.0.0.1:{directory}/b"]
    assert any(re.fullmatch(r"Soft fabric: listening on 127\.0\.0\.1:[1-9]\d*", line) for line in serving.lines)


@pytest.mark.parametrize(
    ("options", "lease", "status", "owners"),
    [
        ([], 90, Status.OK, [65534]),
        (["--no-root-squash"], 90, Status.OK, [0]),
        (["--read-only", "--lease", "2m"], 120, Status.ROFS, []),
    ],
)
def test_options_reach_the_export(start, free_settings, directory, options, lease, status, owners):
    serving = start("serve", directory, *free_settings, *options)
    client = Client(lambda: TcpConnection(("127.0.0.1", serving.port), is_privileged=True)).establish()
    here = client.handle(directory)
    assert client.attribute(here, "lease_time") == lease
    assert client.on(here, ops.create("made by root")).status == status
    assert [path.stat().st_uid for path in directory.iterdir()] == owners
    client.disconnect()


@pytest.mark.parametrize(("options", "status"), [([], Status.PERM), (["--no-privileged-port"], Status.OK)])
def test_an_unprivileged_port_is_served_only_on_request(start, free_settings, directory, options, status):
    serving = start("serve", directory, *free_settings, *options)
    client = Client(lambda: TcpConnection(("127.0.0.1", serving.port))).establish()
    assert client.compound(ops.putrootfh(), *map(ops.lookup, directory.parts[1:])).status == status
    client.disconnect()


def test_a_wildcard_needs_allow_at_the_start_in_a_check_and_in_a_reload(start, refusal, spawn, directory, tmp_path):
    within = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    problem = (
        "bind: 0.0.0.0 listens on every interface, so name the networks that may connect, as in --allow 127.0.0.0/8,"
        ' or allow = ["127.0.0.0/8"] in the file; this host is on 127.0.0.0/8 (lo)'
    )
    state, file = tmp_path / "state", tmp_path / "server.toml"
    assert refusal("serve", directory, "--bind", "0.0.0.0", "--state-dir", state, within=within) == problem
    assert not state.exists()

    settings = f'bind = ["0.0.0.0"]\nstate_dir = "{state}"\n[[export]]\npath = "{directory}"\n'
    file.write_text(f'allow = ["127.0.0.2"]\n{settings}')
    start("serve", "--config", file, within=within)
    file.write_text(settings)
    assert refusal("config", "check", file, within=within) == f"{file}: line 1: {problem}"
    assert refusal("reload", "--state-dir", state).endswith(f"{file}: line 1: {problem}")

    (status,) = json.loads(spawn("status", "--json", "--state-dir", state).communicate()[0])["servers"]
    terms = {"read_only": False, "root_squash": True, "all_squash": False, "privileged_port": True, "xprtsec": "none"}
    assert status["admitted"] == ["127.0.0.2/32"]
    assert status["exports"][0]["access"] == [{"networks": ["127.0.0.2/32"], "security": ["sys"], **terms}]
    text = spawn("status", "--state-dir", state).communicate()[0].decode()
    assert (
        f"  Admitted   127.0.0.2/32\n  Exports    {directory}\n{'':15}127.0.0.2/32: read-write, sec=sys, priv" in text
    )


def test_allow_shuts_out_other_peers_and_the_log_names_them(start, free_settings, directory):
    serving = start("serve", directory, *free_settings, "--allow", "127.0.0.2")
    assert is_answered(serving.port, source="127.0.0.2")
    assert not is_answered(serving.port, source="127.0.0.3")
    assert "127.0.0.3" in serving.stop(signal.SIGTERM)[1]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_stops_it_cleanly_and_frees_the_port(start, free_settings, directory, signal_number):
    serving = start("serve", directory, *free_settings)
    with socket.create_connection(("127.0.0.1", serving.port)) as unfinished:
        unfinished.sendall(NULL_CALL[:10])
        assert is_answered(serving.port)
        status, log = serving.stop(signal_number)
    assert status == 0
    assert "Traceback" not in log
    assert is_answered(start("serve", directory, *free_settings, "--port", str(serving.port)).port)


def test_a_signal_during_the_start_also_exits_0(spawn, free_settings, directory, tmp_path):
    process = spawn("serve", directory, *free_settings)
    while not (tmp_path / "state").exists() and process.poll() is None:
        time.sleep(0.001)
    process.terminate()
    assert process.wait(60) == 0


def test_it_serves_on_when_its_report_cannot_be_printed(spawn, free_settings, directory):
    with open("/dev/full", "wb") as full:
        process = spawn("serve", directory, *free_settings, stdout=full)
    assert any(b"cannot print the start-up report" in line for line in process.stderr)
    process.terminate()
    assert process.wait(60) == 0


def test_a_program_may_import_the_server_and_then_fork(start, free_settings, directory):
    program = (
        "import os, sys; from fusionpy.cli import main; del sys.argv[1 : sys.argv.index('serve')];"
        "os.wait() if os.fork() else main()"
    )
    (directory / "file").write_text("its own")
    within = ("unshare", "--pid", "--kill-child", "--mount-proc", sys.executable, "-c", program)
    serving = start("serve", directory, *free_settings, "--no-root-squash", within=within)
    client = Client(lambda: TcpConnection(("127.0.0.1", serving.port), is_privileged=True)).establish()
    file = client.open(client.handle(directory), "file")
    assert client.on(file.handle, ops.read(0, 100, file.stateid)).value.data == b"its own"
    client.disconnect()
