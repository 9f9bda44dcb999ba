"""The commands that change something cover all of a node's volumes."""

import json

import pytest
from support.admin import fusionpy
from support.server import export

from fusionpy.cli import node

pytestmark = pytest.mark.transports("tcp")


@pytest.fixture
def exports(start_server, new_directory, volume, tmp_path, monkeypatch):
    """Of two volumes, a and b. Only b has homes."""
    (tmp_path / "volumes").mkdir()
    monkeypatch.setattr(node, "VOLUMES", str(tmp_path / "volumes"))
    monkeypatch.setattr(node, "DEFAULT_STATE_DIR", str(tmp_path / "default"))
    paths = {name: new_directory(volume) for name in "ab"}
    for name, path in paths.items():
        path.chmod(0o755)
        server = start_server(export(path, homes=name == "b"))
        (tmp_path / "volumes" / name).symlink_to(server.settings["state_dir"])
    return paths


def test_limits_flushes_and_homes(exports, tmp_path):
    def listed():
        return [(row["volume"], row["operations"]) for row in json.loads(fusionpy("limit", "list", "--json").stdout)]

    outcome = fusionpy("limit", "set", "--user", "*", "--operations", 10)
    assert [line[:17] for line in outcome.stdout.splitlines()] == ["Volume a: user *:", "Volume b: user *:"]
    assert fusionpy("limit", "set", "--export", exports["b"], "--operations", 20).status == 0
    assert sorted(listed()) == [("a", 10), ("b", 10), ("b", 20)]
    for undoing in ("clear", "reset"):
        assert fusionpy(
            "limit", "set", "--client", "*", "--operations", 5, "--state-dir", tmp_path / "volumes/a"
        ).stdout
        assert [fusionpy("limit", undoing, "--client", "*").status for _ in range(2)] == [0, 1]
    assert fusionpy("limit", "set", "--export", "/nowhere", "--operations", 20).status == 1
    assert fusionpy("limit", "reset", "--all").status == 0
    assert listed() == []

    assert fusionpy("home", "add", "daemon").status == 0
    assert (exports["b"] / "daemon").is_dir()

    (tmp_path / "volumes/0").symlink_to(tmp_path / "gone")
    outcome = fusionpy("identity", "flush")
    assert [line[:16] for line in outcome.stdout.splitlines()] == ["Volume a: Forgot", "Volume b: Forgot"]
    assert (outcome.status, outcome.stderr.startswith("fusionpy: volume 0: no server")) == (1, True)
