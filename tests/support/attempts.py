"""Alice's private files with state on them, and every operation that could be tried against them."""

import os
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from support.client import attributes, extent_ops, lock_ops, ops, xattr_ops
from support.client.constants import MIB, Channel, FileType, Share, Status
from support.client.delegations import delegate
from support.client.lock_ops import LockType
from support.client.nfs import Client
from support.client.ops import Operation
from support.client.results import ANONYMOUS, BYPASS, CURRENT
from support.client.rpc import ALICE

SECRET = b"Alice only"
_PROTECTS_LINKS = Path("/proc/sys/fs/protected_hardlinks").read_text().strip() != "0"


class Effect(Enum):
    # What a handle gives as an O_PATH descriptor would, with no permission on the file.
    DESCRIBES = auto()
    NEGOTIATES = auto()
    READS = auto()
    CHANGES = auto()
    USES_STATE = auto()


class Attempt(NamedTuple):
    effect: Effect
    operations: tuple[Operation, ...]


def _make(path: Path, mode: int, content: bytes | None = None) -> None:
    if content is None:
        path.mkdir()
    else:
        path.write_bytes(content)
        os.setxattr(path, "user.key", content)
    os.chown(path, ALICE.uid, ALICE.gid)
    path.chmod(mode)


class Place:
    """`file` is open twice and locked. If `is_delegated` that is for reading, and there is a delegation too."""

    def __init__(
        self, client: Client, path: Path, is_sticky: bool, is_delegated: bool, seen_at: Path | None = None
    ) -> None:
        self.path, self.is_delegated, self.seen_at = path, is_delegated, seen_at or path
        _make(path, 0o1777 if is_sticky else 0o711)
        _make(path / "file", 0o600, SECRET)
        _make(path / "private", 0o700)
        _make(path / "private/file", 0o666, SECRET)
        _make(path / "public", 0o777)
        _make(path / "public/file", 0o666, b"for anyone")
        (path / "link").symlink_to("file")
        names = (".", "file", "private", "public", "public/file", "link")
        self.handles = {name: client.handle(self.seen_at / name) for name in names}
        file = self.handles["file"]
        access = (Share.READ if is_delegated else Share.BOTH) | ops.WANT_NO_DELEGATION
        # So that it can be downgraded.
        client.on(file, ops.open(None, Share.READ | ops.WANT_NO_DELEGATION, owner="b")).checked()
        self.open, self.spare = (client.on(file, ops.open(None, access, owner=name)).value.stateid for name in "ab")
        self.lock = client.on(file, lock_ops.lock(self.open, LockType.READ, 0, 5, b"locker")).value
        self.delegation = delegate(client, file) if is_delegated else None
        self.stateids = [self.open, self.spare, self.lock, *([self.delegation] if is_delegated else [])]

    def attempts(self) -> list[Attempt]:
        """Alice can make each of them succeed."""
        by_effect = {
            Effect.DESCRIBES: self._describing(),
            Effect.NEGOTIATES: self._negotiating(),
            Effect.READS: self._reading(),
            Effect.CHANGES: [*self._changing_file(), *self._changing_names()],
            Effect.USES_STATE: self._using_state(),
        }
        return [Attempt(effect, tuple(steps)) for effect, sequences in by_effect.items() for steps in sequences]

    def on(self, name: str, *operations: Operation) -> list[Operation]:
        return [ops.putfh(self.handles[name]), *operations]

    def _between(self, saved: str, current: str, operation: Operation) -> list[Operation]:
        return self.on(saved, ops.savefh(), *self.on(current, operation))

    def _describing(self) -> Iterator[list[Operation]]:
        for operation in (
            *(ops.getfh(), ops.access(0x1FF), ops.getattr("size"), ops.getattr("acl"), ops.commit()),
            *(ops.verify(size=len(SECRET)), ops.nverify(size=0), xattr_ops.listxattrs()),
        ):
            yield self.on("file", operation)
        yield self.on("link", ops.readlink())
        yield self.on("private", ops.get_dir_delegation())

    def _negotiating(self) -> Iterator[list[Operation]]:
        yield self.on(".", ops.secinfo("file"))
        yield self.on("file", ops.secinfo_no_name())
        yield self.on("public", ops.secinfo_no_name(parent=True))

    def _reading(self) -> Iterator[list[Operation]]:
        for stateid in (ANONYMOUS, BYPASS, *self.stateids):
            yield self.on("file", ops.read(0, 10, stateid))
            yield self.on("file", ops.read(0, MIB, stateid))
            yield self.on("file", extent_ops.seek(stateid=stateid))
            yield self.on("file", extent_ops.io_advise(stateid=stateid))
        yield self.on("file", xattr_ops.getxattr())
        yield self.on("file", lock_ops.lockt(offset=100))
        yield self.on("file", ops.savefh(), ops.putrootfh(), ops.restorefh(), ops.read(0, 10))
        passing: dict[str, Any] = {"access": Share.READ | ops.WANT_NO_DELEGATION, "owner": "passing"}
        yield self.on(".", ops.open("file", **passing), ops.close(CURRENT))
        yield self.on("file", ops.open(**passing), ops.close(CURRENT))
        if self.delegation:
            claim = ops.claim_delegation(self.delegation)
            yield self.on("file", ops.open(claim=claim, **passing), ops.close(CURRENT))
        for operation in (ops.readdir(), ops.readdir("filehandle", "size"), ops.lookup("file"), ops.lookupp()):
            yield self.on("private", operation)
        yield self.on("public", ops.lookupp(), ops.lookup("file"), ops.read(0, 10))
        for start in (ops.putrootfh(), ops.putpubfh()):
            yield [start, *map(ops.lookup, self.seen_at.parts[1:]), ops.lookup("file"), ops.read(0, 10)]

    def _changing_file(self) -> Iterator[list[Operation]]:
        for stateid in (ANONYMOUS, BYPASS, *(() if self.is_delegated else self.stateids)):
            for operation in (
                *(ops.write(0, b"x", stateid), ops.write(0, bytes(MIB // 4), stateid), ops.setattr(stateid, size=0)),
                *(extent_ops.allocate(0, MIB, stateid), extent_ops.deallocate(0, MIB, stateid)),
            ):
                yield self.on("file", operation)
            for copy in (extent_ops.clone, extent_ops.copy):
                yield self._between("public/file", "file", copy(target_stateid=stateid))
                yield self._between("file", "public/file", copy(source_stateid=stateid))
        now = attributes.SERVER_TIME
        for operation in (
            *(ops.setattr(mode=0o666), ops.setattr(acl=["A::EVERYONE@:rwatTcCy"]), ops.setattr(time_modify_set=0)),
            *(ops.setattr(owner=str(ALICE.uid)), ops.setattr(time_access_set=now, time_modify_set=now)),
            *(xattr_ops.setxattr(), xattr_ops.removexattr(), ops.open(owner="a"), ops.open(owner="new")),
        ):
            yield self.on("file", operation)
        yield self.on(".", ops.open("file", Share.READ, how=ops.unchecked(size=0)))
        if not self.is_delegated:
            yield self.on("file", lock_ops.lock(self.lock, LockType.WRITE))
            yield self.on("file", lock_ops.lock(self.open, LockType.WRITE, 100, 1, b"another"))

    def _changing_names(self) -> Iterator[list[Operation]]:
        for operation in (
            *(ops.create("new"), ops.create("new", FileType.FIFO), ops.symlink("new", b"text")),
            *(ops.open("new", how=ops.guarded(mode=0o644)), ops.remove("file")),
        ):
            yield self.on("private", operation)
        yield self.on(".", ops.remove("file"))
        yield self._between(".", "public", ops.rename("file", "new"))
        yield self._between("public", ".", ops.rename("file", "file"))
        yield self._between("file", "private", ops.link("new"))
        if _PROTECTS_LINKS:
            yield self._between("file", "public", ops.link("new"))

    def _using_state(self) -> Iterator[list[Operation]]:
        for operation in (
            *(ops.close(self.spare), ops.open_downgrade(self.spare, Share.READ), lock_ops.locku(self.lock)),
            *(lock_ops.lock(self.lock, LockType.READ), lock_ops.lock(self.open, LockType.READ, owner=b"another")),
        ):
            yield self.on("file", operation)
        if self.delegation:
            yield self.on("file", ops.delegreturn(self.delegation))


def sessionless_attempts(victim: Client) -> list[tuple[Operation, Status]]:
    """With what each must end, for anyone but the user who set the client up, on a connection of its own."""
    return [
        (ops.exchange_id(victim.owner, bytes(8)), Status.CLID_INUSE),
        (ops.create_session(victim.clientid, victim.exchange.sequence + 2), Status.SEQ_MISORDERED),
        (ops.destroy_session(victim.session.id), Status.CONN_NOT_BOUND_TO_SESSION),
        (ops.destroy_clientid(victim.clientid), Status.CLIENTID_BUSY),
        (ops.bind_conn_to_session(victim.session.id, Channel.FORE), Status.OK),
    ]


def fileless_attempts(place: Place) -> list[tuple[Operation, Status]]:
    """Those within a session that reach no export, with what each must end."""
    return [
        (ops.backchannel_ctl(), Status.OK),
        (ops.reclaim_complete(), Status.COMPLETE_ALREADY),
        (ops.test_stateid(place.stateids), Status.OK),
        *((ops.free_stateid(stateid), Status.LOCKS_HELD) for stateid in place.stateids),
    ]


def snapshot(root: Path) -> dict[Path, tuple[Any, ...]]:
    """All about a tree that a change could show in. ACLs are among the extended attributes."""

    def describe(path: Path) -> tuple[Any, ...]:
        status = path.lstat()
        numbers = (*status[:7], status.st_mtime_ns, status.st_ctime_ns, status.st_blocks)
        if path.is_symlink():
            return numbers, os.readlink(path)
        xattrs = {key: os.getxattr(path, key) for key in os.listxattr(path)}
        return numbers, xattrs, path.read_bytes() if path.is_file() else None

    # A change that is refused has been in the replay log, which lies at the top of a bind mount.
    return {path: describe(path) for path in (root, *root.rglob("*")) if not path.parent.name.endswith("-replay-log")}
