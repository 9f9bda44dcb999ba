"""Changes of names as Linux sends them, for tests that send them again after a crash."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from support.client import ops
from support.client.compound import Reply, Request
from support.client.constants import FileType, Op
from support.client.nfs import Client
from support.client.ops import Operation

GROUP = 5002
_DESCRIBED = (ops.getfh(), ops.getattr("fileid", "type", "mode", "owner_group"))
_GIVEN = {"mode": 0o750, "owner_group": str(GROUP)}


class Kind(NamedTuple):
    # They follow a PUTFH of a directory that holds "old" and "inner/other".
    operations: Sequence[Operation]
    # What the directory holds afterwards.
    names: set[str]
    is_as_asked: Callable[[os.stat_result], bool] = lambda new: True


def _has_given(format: int) -> Callable[[os.stat_result], bool]:
    return lambda new: (new.st_mode, new.st_gid) == (format | _GIVEN["mode"], GROUP)


BEFORE = {"old", "inner", "inner/other"}
_WITH_NEW = BEFORE | {"new"}
KINDS = {
    "rename": Kind([ops.savefh(), ops.rename("old", "new")], _WITH_NEW - {"old"}),
    "replace": Kind([ops.savefh(), ops.lookup("inner"), ops.rename("old", "other")], BEFORE - {"old"}),
    "remove": Kind([ops.remove("old")], BEFORE - {"old"}),
    "link": Kind([ops.link("new")], _WITH_NEW, lambda new: new.st_nlink == 2),
    "mkdir": Kind([ops.create("new", **_GIVEN), *_DESCRIBED], _WITH_NEW, _has_given(stat.S_IFDIR)),
    "mkfifo": Kind([ops.create("new", FileType.FIFO, **_GIVEN), *_DESCRIBED], _WITH_NEW, _has_given(stat.S_IFIFO)),
    "symlink": Kind([ops.symlink("new", b"odd"), *_DESCRIBED], _WITH_NEW, lambda new: stat.S_ISLNK(new.st_mode)),
    "guarded": Kind(
        [ops.open("new", how=ops.guarded(size=5, **_GIVEN)), *_DESCRIBED],
        _WITH_NEW,
        lambda new: _has_given(stat.S_IFREG)(new) and new.st_size == 5,
    ),
    "exclusive": Kind(
        [ops.open("new", how=ops.exclusive_4_1(b"verifier", **_GIVEN)), *_DESCRIBED],
        _WITH_NEW,
        _has_given(stat.S_IFREG),
    ),
}


def furnish(directory: Path) -> Path:
    (directory / "inner").mkdir(parents=True)
    for name in ("old", "inner/other"):
        (directory / name).write_text(name)
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o777)
    return directory


def names_in(directory: Path) -> set[str]:
    return {str(path.relative_to(directory)) for path in directory.rglob("*")}


def prepare(client: Client, directory: Path, kind: str, **options: object) -> Request:
    here = client.handle(directory)
    operations = KINDS[kind].operations
    if kind == "link":
        operations = [ops.lookup("old"), ops.savefh(), ops.putfh(here), *operations]
    return client.prepare(ops.putfh(here), *operations, cache=True, **options)


def lasting_part(reply: Reply) -> list[tuple[object, ...]]:
    """All but what is true of one run of the server only: its session, stateids and change_info."""
    lasting = (Op.GETFH, Op.GETATTR)
    return [(code, status, value if code in lasting else None) for code, status, value in reply.results]
