"""An export's snapshots, through the commands."""

import json
import os
import time
from pathlib import Path

from support.acls import write_acl
from support.admin import Admin, Outcome, fusionpy
from support.client.rpc import User
from support.server import ServerProcess
from support.trees import fill_sample

ALICE, BOB = User(1001, 1001), User(1002, 1002)
STORE = ".fusionpy-snapshots"


class Snapshots:
    def __init__(self, server: ServerProcess, export: Path) -> None:
        self.server, self.export = server, export

    def run(self, command: str, *arguments: object) -> Outcome:
        run = Admin(self.server).run if command in ("create", "restore") else fusionpy
        return run("snapshot", command, self.export, *arguments)

    def do(self, command: str, *arguments: object) -> str:
        outcome = self.run(command, *arguments)
        assert outcome.status == 0, outcome
        return outcome.stdout

    def create(self, name: str) -> dict:
        return json.loads(self.do("create", "--name", name, "--json"))

    def names(self) -> list[str]:
        return [row["name"] for row in json.loads(self.do("list", "--json"))]

    def stored(self) -> set[Path]:
        """Everything in the store but its frame."""
        return set((self.export / STORE).glob("*/**/*"))


def let_settle() -> None:
    """A file that changed within the last second is stored again by the next snapshot."""
    time.sleep(1.05)


def give(path: Path, user: User) -> None:
    for each in (path, *path.rglob("*")):
        mode = each.lstat().st_mode
        os.chown(each, user.uid, user.gid, follow_symlinks=False)
        if not each.is_symlink():
            each.chmod(mode)


def make_sample(top: Path) -> Path:
    """Alice's, with what only root can add."""
    top.mkdir(0o700, parents=True)
    fill_sample(str(top))
    os.mknod(top / "null", 0o20666, os.makedev(1, 3))
    give(top, ALICE)
    os.setxattr(top / "dangling", "trusted.note", b"kept", follow_symlinks=False)
    write_acl(top / "thesis.tex", "access", f"u::rw-,u:{BOB.uid}:r--,g::---,m::r--,o::---")
    write_acl(top / "chapters", "default", "u::rwx,g::r-x,g:5000:rwx,m::rwx,o::---")
    return top
