"""What can be checked of the files in deploy/ without running them, and the README's first command."""

import os
import re
import signal
import subprocess
import sys

import click
import psutil
from support import pages, service

from fusionpy import cli
from guest import CHECKOUT

DEPLOY = CHECKOUT / "deploy"


def test_systemd_accepts_the_unit_without_a_warning(host):
    verify = "systemd-analyze verify fusionpy.service"
    install = f"cp {service.UNIT} /etc/systemd/system; cp .venv/bin/fusionpy /usr/local/bin"
    assert host.run(f"{install}; {verify}", own_network=True) == ""


def test_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", DEPLOY / "install", DEPLOY / "soft-roce"], check=True)


def test_manual_has_every_command_and_option_word_for_word(tmp_path):
    subprocess.run([sys.executable, DEPLOY / "write_manual.py", tmp_path], check=True)

    def check(name, command):
        line = ["man", "--warnings", "--local-file", tmp_path / f"{name}.1"]
        shown = subprocess.run(line, capture_output=True, text=True, check=True, env=os.environ | {"MANWIDTH": "2000"})
        assert shown.stderr == ""
        options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
        inner = {key: each for key, each in getattr(command, "commands", {}).items() if not each.hidden}
        texts = [command.help, *(text for option in options for text in (*option.opts, option.help or ""))]
        for text in (*texts, *(each.get_short_help_str(1000) for each in inner.values())):
            assert " ".join(text.replace("\b", "").split()) in " ".join(shown.stdout.split()), name
        for key, each in inner.items():
            check(f"{name}-{key}", each)

    check("fusionpy", cli.command)


def test_container_gets_the_units_capabilities():
    (command,) = pages.commands("docs/service.md", "docker run")
    added = {f"CAP_{name}" for name in re.search(r"--cap-add=\{(.*?)\}", command)[1].split(",")}
    assert added == set(service.setting("CapabilityBoundingSet"))


def test_readmes_run_serve_starts_a_server(host, directory):
    (command,) = pages.commands("README.md", "./run serve")
    prepare = f"""
        mkdir -p root/srv/pool; mount --bind {directory} root/srv/pool
        ip link set lo up; ip address add 192.0.2.10/24 dev lo
    """
    with host.start(f"exec {command}", prepare=prepare, own_network=True) as process:
        try:
            printed = ""
            while (line := process.stdout.readline()) != "Ready.\n":
                assert line, printed
                printed += line
            assert "  mount -t nfs -o proto=tcp,port=2049 192.0.2.10:/srv/pool /mnt\n" in printed
            (server,) = psutil.Process(process.pid).children()
            server.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert (host.changes / "var/lib/fusionpy/state.db").exists()
