"""deploy/install, in a private view of the host. kernel/test_guide.py has its switch under a running systemd."""

import os

import pytest
from support import pages

from guest import CHECKOUT

SETTINGS = "/etc/fusionpy/fusionpy.toml"
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.mark.parametrize(
    ("command", "status", "complaint"),
    [
        ("deploy/install --force", 2, "usage: deploy/install"),
        ("deploy/install ''", 2, "usage: deploy/install"),
        ("deploy/install /opt/fusionpy/nothing", 1, "is neither a wheel nor a release"),
        (r"deploy/install $'\e[2J.whl'", 1, r"$'\E[2J.whl' is neither"),
        (f"cp deploy/install /run; cd /; {AS_NOBODY} /run/install", 1, "this needs root"),
        ("deploy/soft-roce", 2, "usage: deploy/soft-roce"),
        (r"deploy/soft-roce $'\e[2J'", 1, r"there is no interface $'\E[2J'"),
        ("deploy/soft-roce --remove ..", 1, "there is no interface"),
    ],
)
def test_bad_command_is_refused_and_changes_nothing(host, command, status, complaint):
    assert complaint in host.run(command, status=status, own_network=True)
    assert [path for path in host.changes.rglob("*") if not path.is_dir()] == []


def check_help(host):
    """As any user, with the shells' own search paths."""
    as_user = f"cd /; {AS_NOBODY} env HOME=$(mktemp -u)"
    assert "fusionpy-limit(1)" in host.run(f"{as_user} man fusionpy", MANWIDTH="200")
    assert "--until DATE" in host.run(f"{as_user} man fusionpy limit-set")
    bash = """
        . /usr/share/bash-completion/bash_completion; _completion_loader fusionpy
        COMP_WORDS=(fusionpy limit set --g) COMP_CWORD=3
        $(complete -p fusionpy | grep -oP -- "-F \\K\\S+") fusionpy; echo "${COMPREPLY[@]}"
    """
    assert host.run(f"{as_user} bash -c '{bash}'") == "--group\n"
    assert host.run(f"""{as_user} fish -c 'complete -C "fusionpy lim"'""").startswith("limit\tShow or change")
    assert host.run(f"{as_user} zsh -c 'autoload compinit; compinit -D; echo $_comps[fusionpy]'") == "_fusionpy\n"


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_upgrades_keep_the_settings_and_the_previous_release(host):
    wheel = host.add_wheel()

    def releases():
        return host.run("realpath -m /opt/fusionpy/{current,previous}; ls -d /opt/fusionpy/release-*").split()

    host.run(f"umask 077; deploy/install {wheel}; cmp deploy/fusionpy.toml {SETTINGS}; echo '# mine' >{SETTINGS}")
    host.run(f"cd /; {AS_NOBODY} fusionpy --version; systemd-analyze verify fusionpy.service")
    first = releases()[0]
    check_help(host)

    # One release that nothing uses, and one from which a program still runs.
    host.run(
        f"""
        mkdir /opt/fusionpy/release-{{unused,running}}; cp /bin/sleep /opt/fusionpy/release-running
        /opt/fusionpy/release-running/sleep infinity >&- 2>&- &
        deploy/install {wheel}
        """
    )
    second, previous, *kept = releases()
    assert previous == first != second
    assert kept == [first, second, "/opt/fusionpy/release-running"]

    failure = host.run(f"echo damaged >/run{wheel}; deploy/install /run{wheel}", status=1)
    assert "nothing was changed" in failure
    assert releases() == [second, first, *kept]

    host.run("deploy/install /opt/fusionpy/previous; deploy/install /opt/fusionpy/current")
    assert releases() == [first, second, first, second]
    assert host.run(f"cat {SETTINGS}") == "# mine\n"

    # A release that was installed with no pages leaves no link behind.
    host.run(f"rm -r {second}/help; deploy/install /opt/fusionpy/previous; fusionpy --version")
    assert host.run("find /usr/local/share /etc/fish -name '*fusionpy*'") == ""
    host.run("deploy/install /opt/fusionpy/previous")
    check_help(host)
    assert "under way" in host.run("flock /opt/fusionpy deploy/install /opt/fusionpy/previous", status=1)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_guides_command_builds_the_checkout_as_it_is_now(host):
    (install,) = pages.commands("docs/guide.md", "deploy/install")
    # What an earlier "./run build" left must not reach the release.
    in_place = next((CHECKOUT / "fusionpy/_native/transport").glob("threads.*.so"))
    host.run(f"echo outdated >{in_place.relative_to(CHECKOUT)}")
    output = host.run(f"nice {install}", PIP_CONFIG_SETTINGS="setup-args=-Doptimization=0")
    assert "'systemctl enable --now fusionpy' starts the service" in output
    assert "Usage: fusionpy serve" in host.run("cd /; fusionpy serve --help")
    assert os.readlink(host.changes / "usr/local/bin/fusionpy") == "/opt/fusionpy/current/bin/fusionpy"
