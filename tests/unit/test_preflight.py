"""The checks of the host. tests/cli drops real capabilities."""

import os
import resource
import subprocess
from types import SimpleNamespace

import pytest
from support.volumes import loop_volume

from fusionpy.config import Config, Export
from fusionpy.errors import StartupError
from fusionpy.server.preflight import check_capabilities, check_paths, raise_limits


def complaint_about(*paths, state_dir="/var/lib/fusionpy"):
    try:
        check_paths(Config(tuple(map(Export, paths)), state_dir=state_dir))
    except StartupError as error:
        return str(error)
    return None


@pytest.fixture
def mount():
    targets = []

    def mount(*arguments):
        arguments[-1].mkdir()
        subprocess.run(["mount", *arguments], check=True)
        targets.append(arguments[-1])

    yield mount
    for target in targets:
        subprocess.run(["umount", target], check=True)


def test_the_kernel_version_is_compared_by_number(monkeypatch):
    for release in ("5.12.0", "6.1.0-18-amd64", "10.0"):
        monkeypatch.setattr(os, "uname", lambda release=release: SimpleNamespace(release=release))
        check_capabilities()
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release="5.4.0-150-generic"))
    with pytest.raises(StartupError, match=r"5\.4\.0-150-generic is too old; upgrade to 5\.12"):
        check_capabilities()


def test_xfs_and_ext4_are_accepted(folder, tmp_path):
    with loop_volume(tmp_path, "ext4", 16 << 20) as ext4:
        assert complaint_about(folder, ext4, state_dir=tmp_path / "not" / "yet") is None


def test_another_file_system_is_named(folder, mount):
    mount("-t", "tmpfs", "tmpfs", folder / "in - memory")
    assert "it is on tmpfs; choose a folder on XFS or ext4" in complaint_about(folder / "in - memory")


def test_an_export_must_be_a_folder(folder):
    os.mkfifo(folder / "fifo")
    (folder / "loop").symlink_to("loop")
    assert "does not exist" in complaint_about(folder / "absent")
    assert "is not a folder" in complaint_about(folder / "fifo")
    assert "Too many levels of symbolic links" in complaint_about(folder / "loop")


def test_exports_may_not_overlap_through_symbolic_links(folder):
    (folder / "outer" / "inner").mkdir(parents=True)
    (folder / "same").symlink_to("outer")
    (folder / "deep").symlink_to("outer/inner")
    assert complaint_about(folder / "same") is None
    assert "are the same folder" in complaint_about(folder / "outer", folder / "same")
    assert "may not nest" in complaint_about(folder / "deep", folder / "same")


def test_exports_may_not_repeat_through_a_bind_mount(folder, mount):
    (folder / "real").mkdir()
    mount("--bind", folder / "real", folder / "bound")
    assert "are the same folder" in complaint_about(folder / "real", folder / "bound")


@pytest.mark.parametrize("state_dir", ["export", "export/not/yet", "link/state", "dangling"])
def test_the_state_directory_is_in_no_export(folder, state_dir):
    (folder / "export").mkdir()
    (folder / "link").symlink_to("export")
    (folder / "dangling").symlink_to("export/state")
    assert "is inside the export" in complaint_about(folder / "export", state_dir=folder / state_dir)
    assert complaint_about(folder / "export", state_dir=folder / "export-state") is None


def test_soft_limits_rise_to_the_hard_ones():
    limits = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)
    before = {limit: resource.getrlimit(limit) for limit in limits}
    try:
        for limit, (_, hard) in before.items():
            resource.setrlimit(limit, (512, hard))
        assert raise_limits() == before[resource.RLIMIT_NOFILE][1]
        for limit, (_, hard) in before.items():
            assert resource.getrlimit(limit) == (hard, hard)
    finally:
        for limit, values in before.items():
            resource.setrlimit(limit, values)
