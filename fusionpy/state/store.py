"""The state directory: all that a restart needs, and nothing tied to the host.

Every call blocks on the disk, so the front end makes them from a thread, one at a time.
docs/configuration.md describes the files.
"""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import secrets
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fusionpy._native.vfs.extents import reserve
from fusionpy.errors import StartupError
from fusionpy.state import seals
from fusionpy.state.seals import UNSEALED, Seal, Seals

DATABASE_NAME = "state.db"
JOURNAL_NAME = "state.db-journal"
KEY_NAME = "handle.key"
# The key has this name until the database is committed. That tells an interrupted first start,
# which is safe to repeat, from a directory that has lost its database, which is not.
PENDING_KEY_NAME = "handle.key.new"
KEY_BYTES = 16
SERVER_ID_BYTES = 16

# Format 1; PRAGMA user_version has the number. Clients recognise the server by its id. key_digest is the key's SHA-256,
# which ties the two files together. boot_count rises at each start, so that client ids and stateids never repeat.
# An export's id is in its file handles. A client is named by its owner from EXCHANGE_ID, and only its Kerberos
# principal, if it has one, may reclaim for it.
_SCHEMA = (
    """CREATE TABLE server (
        id BLOB NOT NULL,
        key_digest BLOB NOT NULL,
        boot_count INTEGER NOT NULL
    )""",
    """CREATE TABLE exports (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        path BLOB NOT NULL,
        root_handle BLOB NOT NULL,
        UNIQUE (path, root_handle)
    )""",
    "CREATE TABLE clients (owner BLOB PRIMARY KEY) WITHOUT ROWID",
)
# Each leads to the next format.
_MIGRATIONS = (
    ("ALTER TABLE clients ADD COLUMN principal BLOB NOT NULL DEFAULT x''",),
    (
        "ALTER TABLE server ADD COLUMN seal_file INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE server ADD COLUMN seal_ctime INTEGER",
    ),
)
SCHEMA_VERSION = 1 + len(_MIGRATIONS)
# Bytes 18 and 19 of a database that has a write-ahead log, as a later format may.
_WRITE_AHEAD_VERSIONS = b"\2\2"
# Room for some thousands of clients.
_RESERVED_BYTES = 512 << 10
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# Formats 1 and 2 counted export ids from 1, and a restored copy does not know how far.
_FIRST_DERIVED_ID = 1 << 31


class WriteError(Exception):
    """A running server could not store a change. The text is the cause."""


class Store:
    """An open, locked state directory. Opening it counts as one boot."""

    handle_key: bytes
    server_id: bytes
    boot_count: int
    # Whether it was found to be a copy. Its client records were then dropped.
    was_restored: bool
    connection: sqlite3.Connection

    def __init__(self, directory: Path, *, is_current: bool = False) -> None:
        """`is_current` vouches for a copy: no server has used its original since, or ever will."""
        self.directory = directory
        # A reload and the clients' records write from different threads, and a connection has one transaction.
        self._turn = threading.Lock()
        self._seals = Seals(directory)
        # One that is on disk, and that no copy of the database can name.
        self._spare_seal: Seal | None = None
        with contextlib.ExitStack() as resources, self._explaining_failures():
            _make_directory(directory, 0o700)
            self._descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            resources.callback(os.close, self._descriptor)
            self._lock()
            self._check_files()
            if self._needs_recovery():
                self._check_copy()
            self.connection = resources.enter_context(contextlib.closing(self._connect()))
            as_found = (directory / DATABASE_NAME).stat()
            # Otherwise rolling back an interrupted transaction deletes the journal.
            self.connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            is_new = self._check_contents()
            # A kept journal needs no new blocks, so a restart can succeed on a full volume. Its
            # commit is also synced, which the unlink that ends a default transaction is not.
            self.connection.execute("PRAGMA journal_mode = PERSIST")
            self.connection.execute("PRAGMA synchronous = FULL")
            self.connection.execute("PRAGMA locking_mode = NORMAL")
            if is_new:
                self._initialise()
                self._load_identity()
            self.was_restored = not (is_new or is_current) and self._is_copy(as_found)
            self._publish_key()
            self._count_boot()
            self._reserve_room()
            self._resources = resources.pop_all()

    def export_id(self, path: bytes, root_handle: bytes) -> int:
        """The id of the directory with this kernel handle, served at this path. It never passes to another."""
        export = (path, root_handle)
        with self._turn, self._explaining_failures():
            query = "SELECT id FROM exports WHERE path = ? AND root_handle = ?"
            if stored := self.connection.execute(query, export).fetchone():
                return int(stored[0])
            taken = {number for (number,) in self.connection.execute("SELECT id FROM exports")}
            number = next(number for number in _ids_for(self.handle_key, *export) if number not in taken)
            with self._transaction():
                self.connection.execute("INSERT INTO exports VALUES (?, ?, ?)", (number, *export))
            return number

    def clients(self) -> dict[bytes, bytes]:
        """The owners of the clients that may reclaim, each with its Kerberos name or no bytes."""
        with self._explaining_failures():
            return dict(self.connection.execute("SELECT owner, principal FROM clients"))

    def change_clients(self, changed: Mapping[bytes, bytes], removed: Iterable[bytes]) -> None:
        """After a WriteError the change may or may not be stored, and can be repeated."""
        with self._turn:
            try:
                with self._transaction():
                    self.connection.executemany("DELETE FROM clients WHERE owner = ?", [(each,) for each in removed])
                    self.connection.executemany("INSERT OR REPLACE INTO clients VALUES (?, ?)", changed.items())
            except OSError as error:
                raise WriteError(error.strerror or str(error)) from error
            except sqlite3.Error as error:
                raise WriteError(self._find_disk_fault(error) or f"{DATABASE_NAME}: {error}") from error

    def retire(self) -> None:
        """From now on it counts as a restored copy."""
        with self._explaining_failures():
            self._seals.renew(self._stored_seal().file)

    def close(self) -> None:
        """Close the database and release the directory. Closing again does nothing."""
        self._resources.close()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """Once it has ended, no earlier copy of the database can pass for the present one."""
        spare, self._spare_seal = self._spare_seal, None
        with self.connection:
            self.connection.execute("BEGIN")
            old = self._stored_seal()
            new = spare or self._seals.renew(1 - old.file)
            yield
            if new:
                self.connection.execute("UPDATE server SET seal_file = ?, seal_ctime = ?", new)
        if new:
            self._spare_seal = self._seals.renew(old.file)

    def _stored_seal(self) -> Seal:
        if self._format() < 3:
            return UNSEALED
        match self.connection.execute("SELECT seal_file, seal_ctime FROM server").fetchone():
            case (0 | 1 as file, int() | None as ctime):
                return Seal(file, ctime)
        # A garbled one is a broken one.
        return Seal(0, -1)

    def _is_copy(self, as_found: os.stat_result) -> bool:
        seal = self._stored_seal()
        if not self._seals.is_whole(seal):
            return True
        if seal != UNSEALED or not self.boot_count:
            return False
        is_copy = seals.has_restored_times(as_found) or (
            self._format() >= 2 and seals.has_lost_room(self.directory / DATABASE_NAME, as_found, _RESERVED_BYTES)
        )
        if is_copy:
            # This start wipes out those signs, and may yet be interrupted.
            self._seals.renew(seal.file)
        return is_copy

    def _format(self) -> int:
        return int(self.connection.execute("PRAGMA user_version").fetchone()[0])

    def _lock(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(
                f"another server is using the state directory {self.directory};"
                " stop it, or give this one its own with --state-dir"
            ) from None

    def _check_files(self) -> None:
        """SQLite would take a missing or empty file for a new database, and delete its journal."""
        database, names = self.directory / DATABASE_NAME, os.listdir(self.directory)
        was_committed = KEY_NAME in names or (JOURNAL_NAME in names and PENDING_KEY_NAME not in names)
        if was_committed and not (database.exists() and database.stat().st_size):
            raise self._damaged(f"{DATABASE_NAME} is missing or empty")

    def _needs_recovery(self) -> bool:
        """Whether SQLite would write as soon as it reads: to roll a journal back, or to fold in a write-ahead log."""
        has_live_journal = any(_first_bytes(self.directory / JOURNAL_NAME, 1))
        return has_live_journal or _first_bytes(self.directory / DATABASE_NAME, 20).endswith(_WRITE_AHEAD_VERSIONS)

    def _check_copy(self) -> None:
        """Let it do so to a copy first, since a directory that is refused must be left as it is."""
        with contextlib.ExitStack() as scratch:
            try:
                directory = Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="fusionpy-")))
                for file in self.directory.glob(f"{DATABASE_NAME}*"):
                    shutil.copyfile(file, directory / file.name)
            except OSError:
                return  # Recovery after a crash must not depend on room in /tmp.
            self.connection = scratch.enter_context(contextlib.closing(sqlite3.connect(directory / DATABASE_NAME)))
            self._check_contents()

    def _connect(self) -> sqlite3.Connection:
        database = self.directory / DATABASE_NAME
        if not database.exists():
            database.touch(0o600)
        return sqlite3.connect(database, check_same_thread=False)

    def _check_contents(self) -> bool:
        """Refuse, before anything is written, whatever would fail later. Return whether the database is new."""
        version = self._check_schema()
        if version:
            self._load_identity()
            self._check_tables(version)
        return not version

    def _check_tables(self, version: int) -> None:
        with contextlib.closing(sqlite3.connect(":memory:")) as model:
            for statement in itertools.chain(_SCHEMA, *_MIGRATIONS[: version - 1]):
                model.execute(statement)
            if not set(_layout_of(model)) <= set(_layout_of(self.connection)):
                raise self._damaged(f"{DATABASE_NAME} has lost a table or a column")
        for query in ("SELECT path, root_handle FROM exports", "SELECT * FROM clients"):
            if not all(isinstance(value, bytes) for row in self.connection.execute(query) for value in row):
                raise self._damaged(f"{DATABASE_NAME} holds a garbled record")

    def _check_schema(self) -> int:
        """Refuse a database that this version cannot use. Return its format, or 0 if it is still to be filled."""
        version = self._format()
        if version > SCHEMA_VERSION:
            raise StartupError(
                f"the state directory {self.directory} is from a newer fusionpy (format {version}, and"
                f" this one reads {SCHEMA_VERSION}); upgrade fusionpy, or choose another with --state-dir"
            )
        if version >= 1:
            if self.connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise self._damaged(f"{DATABASE_NAME} fails its integrity check")
            return version
        has_tables = self.connection.execute("SELECT 1 FROM sqlite_master").fetchone() is not None
        if version != 0 or has_tables or (self.directory / KEY_NAME).exists():
            raise self._damaged(f"{DATABASE_NAME} is not a fusionpy database")
        return 0

    def _initialise(self) -> None:
        key = secrets.token_bytes(KEY_BYTES)
        pending = self.directory / PENDING_KEY_NAME
        with open(os.open(pending, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(key)
            file.flush()
            os.fsync(file.fileno())
        os.fsync(self._descriptor)
        with self.connection:
            self.connection.execute("BEGIN")
            for statement in _SCHEMA:
                self.connection.execute(statement)
            identity = (secrets.token_bytes(SERVER_ID_BYTES), _digest(key))
            self.connection.execute("INSERT INTO server VALUES (?, ?, 0)", identity)
            self.connection.execute("PRAGMA user_version = 1")

    def _migrate(self) -> None:
        for statement in itertools.chain(*_MIGRATIONS[self._format() - 1 :]):
            self.connection.execute(statement)
        self.connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def _load_identity(self) -> None:
        match self.connection.execute("SELECT id, key_digest, boot_count FROM server").fetchall():
            case [(bytes(server_id), bytes(key_digest), int(boot_count))]:
                self.server_id, self.boot_count = server_id, boot_count
            case _:
                raise self._damaged(f"{DATABASE_NAME} has lost the server's identity")
        names = (self.directory / KEY_NAME, self.directory / PENDING_KEY_NAME)
        key_file = next((name for name in names if name.exists()), None)
        if key_file is None:
            raise self._damaged(f"{KEY_NAME} is missing")
        self.handle_key = key_file.read_bytes()
        if _digest(self.handle_key) != key_digest:
            raise self._damaged(f"{key_file.name} is not the key that {DATABASE_NAME} was made with")

    def _publish_key(self) -> None:
        if not (self.directory / KEY_NAME).exists():
            (self.directory / PENDING_KEY_NAME).rename(self.directory / KEY_NAME)
            os.fsync(self._descriptor)

    def _count_boot(self) -> None:
        """In one transaction, so that a crash leaves the old format whole, and a copy still known as one."""
        # A copy does not know how many boots have followed it, so it leaps past them.
        self.boot_count += (1 << 24) + secrets.randbits(31) if self.was_restored else 1
        with self._transaction():
            self._migrate()
            if self.was_restored:
                self.connection.execute("DELETE FROM clients")
            self.connection.execute("UPDATE server SET boot_count = ?", (self.boot_count,))

    def _reserve_room(self) -> None:
        """So that clients can still be recorded once users have filled the volume. The files' sizes stay."""
        for name in (DATABASE_NAME, JOURNAL_NAME):
            with contextlib.suppress(OSError), open(self.directory / name, "r+b") as file:
                reserve(file.fileno(), _RESERVED_BYTES)

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(error.strerror or str(error)) from error
        except UnicodeDecodeError as error:
            raise self._damaged(f"{DATABASE_NAME} holds garbled text") from error
        except sqlite3.Error as error:
            if fault := self._find_disk_fault(error):
                raise self._unusable(fault) from error
            if _code_of(error) in _DAMAGE_CODES:
                raise self._damaged(f"{DATABASE_NAME}: {error}") from error
            raise self._unusable(str(error)) from error

    def _find_disk_fault(self, error: sqlite3.Error) -> str | None:
        """SQLite keeps the errno to itself, and reports a read that fails as corruption. So ask the files again."""
        try:
            for name in (DATABASE_NAME, JOURNAL_NAME):
                with contextlib.suppress(FileNotFoundError), open(self.directory / name, "r+b") as file:
                    file.read()
                    os.fsync(file.fileno())
        except OSError as fault:
            return fault.strerror
        code = _code_of(error)
        if code == sqlite3.SQLITE_FULL or (code not in _DAMAGE_CODES and _is_full(self.directory)):
            return os.strerror(errno.ENOSPC)
        return os.strerror(errno.EIO) if code == sqlite3.SQLITE_IOERR else None

    def _unusable(self, cause: str) -> StartupError:
        remedy = "free some space" if _is_full(self.directory) else "put that right"
        return StartupError(
            f"cannot use the state directory {self.directory}: {cause}; {remedy}, or choose another with --state-dir"
        )

    def _damaged(self, cause: str) -> StartupError:
        return StartupError(
            f"the state directory {self.directory} is damaged ({cause}); restore it from a backup,"
            " or move it away to start afresh, after which clients must mount again"
        )


def _ids_for(key: bytes, path: bytes, root_handle: bytes) -> Iterator[int]:
    """They follow from the export itself, so a restored copy that has forgotten it gives it the same id again."""
    for attempt in itertools.count():
        digest = hashlib.blake2b(b"%d\0%b\0%b" % (attempt, path, root_handle), key=key, digest_size=4).digest()
        yield int.from_bytes(digest) | _FIRST_DERIVED_ID


def _code_of(error: sqlite3.Error) -> int:
    """The low byte of an extended result code is the primary one. Text that cannot be decoded gives none."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


def _first_bytes(file: Path, count: int) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(count)
    except FileNotFoundError:
        return b""


def _layout_of(connection: sqlite3.Connection) -> list[tuple[object, ...]]:
    return connection.execute(
        "SELECT tables.name, columns.* FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns"
    ).fetchall()


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _make_directory(directory: Path, mode: int) -> None:
    """Make a directory and any missing parents, so that they survive a power cut."""
    if directory.exists():
        return
    _make_directory(directory.parent, 0o755)
    directory.mkdir(mode, exist_ok=True)
    parent = os.open(directory.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)


def _is_full(directory: Path) -> bool:
    """Ask the volume, because SQLite reports some failures for want of space as other errors."""
    for place in (directory, *directory.parents):
        with contextlib.suppress(OSError):
            volume = os.statvfs(place)
            return volume.f_blocks > 0 and volume.f_bavail * volume.f_frsize < 1 << 20
    return False
