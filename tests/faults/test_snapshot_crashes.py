"""Kills and power cuts during `snapshot create`, `restore` and `delete`, before each change that they make."""

import itertools
import os
import shutil
import signal
import sys

import pytest
from support.disks import Disk
from support.snapshots import Snapshots, let_settle, make_sample
from support.trees import describe

# Python's audit events. A clone, a chown and a sync each lie between two of them.
CHANGES = ("os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.setxattr", "os.symlink", "os.utime")


def is_stopped_at(step, snapshots, arguments, disk):
    """Runs the command in a child, which dies at that change. With a disk, that loses power first."""
    if (child := os.fork()) == 0:
        countdown = itertools.count(step, -1)

        def die(event, _):
            if event in CHANGES and next(countdown) == 0:
                if disk:
                    # Any other program's sync may have put the steps so far on the disk.
                    if step % 2:
                        os.fsync(os.open(disk.path / "bystander", os.O_CREAT | os.O_WRONLY | os.O_TRUNC))
                    disk.cut_power()
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(die)
            os._exit(snapshots.run(*arguments).status)
        finally:
            os._exit(99)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


class Site:
    """Two snapshots, which share some directories, and a live tree that differs from both."""

    def __init__(self, disk, start_server):
        self.disk, self.homes, self.expected = disk, disk.path / "homes", {}
        for name in ("alice", "bob"):
            make_sample(self.homes / name)
        self.snapshots = Snapshots(start_server(self.homes), self.homes)
        let_settle()
        for name in ("one", "two"):
            self.take(name)
            (self.homes / "alice" / "chapters" / "one.tex").write_text(f"after {name}")
            (self.homes / "alice" / name).mkdir()

    def take(self, name):
        self.snapshots.create(name)
        self.expected[name] = self.live()

    def live(self):
        return {name: entry for name, entry in describe(self.homes).items() if name != "."}

    def interrupt(self, step, cuts_power, *arguments):
        """Return whether it was interrupted. One that was done loses power too."""
        self.disk.settle()
        was_stopped = is_stopped_at(step, self.snapshots, arguments, self.disk if cuts_power else None)
        if cuts_power:
            if not was_stopped:
                self.disk.cut_power()
            self.snapshots.server.kill()
            self.disk.restore_power()
            if arguments[0] == "create" or "--overwrite" in arguments or not was_stopped:
                self.snapshots.server.start()
        return was_stopped

    def content_of(self, name):
        self.snapshots.do("restore", name, "--to", copy := self.disk.path / "copy")
        described = describe(copy)
        shutil.rmtree(copy)
        del described["."]
        return described

    def check_snapshots(self):
        assert {name: self.content_of(name) for name in self.snapshots.names()} == self.expected

    def check_nothing_is_left(self):
        self.snapshots.do("delete", *self.snapshots.names())
        assert self.snapshots.stored() == set()


@pytest.fixture
def site(tmp_path, start_server):
    with Disk(tmp_path / "disk") as disk:
        yield Site(disk, start_server)


@pytest.fixture(params=[False, True], ids=["kill", "power cut"])
def cuts_power(request):
    return request.param


@pytest.fixture
def steps(cuts_power, is_long_run):
    """A power cut takes a second, so a quick run has one at every seventh step."""
    return itertools.count(0, 7 if cuts_power and not is_long_run else 1)


@pytest.mark.timeout(600)
def test_interrupted_create_leaves_no_half_snapshot(site, cuts_power, steps):
    shutil.rmtree(site.homes / "bob" / "chapters")
    live = site.live()
    for step in steps:
        was_stopped = site.interrupt(step, cuts_power, "create", "--name", "three")
        assert site.live() == live
        if not was_stopped:
            break
        site.check_snapshots()
    assert step > 20
    site.expected["three"] = live
    site.check_snapshots()
    site.check_nothing_is_left()


@pytest.mark.timeout(600)
def test_interrupted_restore_leaves_each_tree_whole_or_absent(site, cuts_power, steps):
    whole = site.live()
    shutil.rmtree(site.homes / "bob")
    without = site.live()
    for step in steps:
        was_stopped = site.interrupt(step, cuts_power, "restore", "two", "bob")
        if site.live() != without:
            assert site.live() == whole
            shutil.rmtree(site.homes / "bob")
        else:
            assert was_stopped
        if not was_stopped:
            break
    assert step > 20
    site.check_snapshots()
    site.check_nothing_is_left()


@pytest.mark.timeout(600)
def test_interrupted_overwrite_loses_neither_version(site, cuts_power, steps):
    file = site.homes / "alice" / "chapters" / "one.tex"
    for step in steps:
        file.write_text("newest")
        was_stopped = site.interrupt(step, cuts_power, "restore", "two", file, "--overwrite")
        saved = [name for name in site.snapshots.names() if name not in site.expected]
        if file.read_text() != "newest":
            assert file.read_text() == "after one"
            site.snapshots.do("restore", *saved, file, "--to", site.disk.path / f"saved-{step}")
            assert (site.disk.path / f"saved-{step}").read_text() == "newest"
        else:
            assert was_stopped
        if saved:
            site.snapshots.do("delete", *saved)
        if not was_stopped:
            break
    site.check_snapshots()


@pytest.mark.timeout(600)
def test_interrupted_delete_spoils_no_other_snapshot(site, cuts_power, steps):
    for step in steps:
        if not site.snapshots.server.running:
            site.snapshots.server.start()
        if "doomed" not in site.expected:
            make_sample(site.homes / "passing")
            site.take("doomed")
            shutil.rmtree(site.homes / "passing")
        was_stopped = site.interrupt(step, cuts_power, "delete", "doomed")
        if not was_stopped or "doomed" not in site.snapshots.names():
            del site.expected["doomed"]
        site.check_snapshots()
        if not was_stopped:
            break
    assert step > 20
    site.check_nothing_is_left()
