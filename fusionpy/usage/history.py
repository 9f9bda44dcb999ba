"""The usage history: an SQLite database in the state directory. Everything here waits for the disk.

It is apart from the store, so that neither its size nor its damage can keep a client from being recorded.
A row of the table `usage` covers `seconds` from `start`, a Unix time. A uid of -1 is OTHER, and 4294967295 no account.
"""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

NAME = "usage.db"
DAMAGED_NAME = "usage.db.damaged"
FORMAT = 1
HOUR, DAY = 3600, 86400
# Beyond this many in an hour or a day, further ones are added up as OTHER.
MOST_ROWS_IN_PERIOD = 5000
# Beyond the first the oldest hours become days, and beyond the second the oldest days keep only their totals.
MOST_HOURLY_ROWS = 100_000
MOST_DAILY_ROWS = 200_000
# In ranking, a call weighs as much as moving this many bytes, so that a storm of small calls comes first too.
BYTES_FOR_A_CALL = 16 << 10
# Clones move no data, so a client can run a sum up to SQLite's largest integer.
_MOST = 2**62 - 1

FIGURES = ("operations", "read_bytes", "written_bytes", "copied_bytes")
_SCHEMA = (
    """CREATE TABLE usage (
        seconds INTEGER NOT NULL,
        start INTEGER NOT NULL,
        uid INTEGER NOT NULL,
        address TEXT NOT NULL,
        export TEXT NOT NULL,
        user TEXT,
        host TEXT,
        operations INTEGER NOT NULL,
        read_bytes INTEGER NOT NULL,
        written_bytes INTEGER NOT NULL,
        copied_bytes INTEGER NOT NULL,
        PRIMARY KEY (seconds, start, uid, address, export)
    ) WITHOUT ROWID""",
    "CREATE TABLE exports (path TEXT PRIMARY KEY, has_homes INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE last_batch (run TEXT NOT NULL, serial INTEGER NOT NULL)",
    "INSERT INTO last_batch VALUES ('', 0)",
    f"PRAGMA user_version = {FORMAT}",
)
_COLUMNS = f"uid, address, export, user, host, {', '.join(FIGURES)}"
_ADD = (
    "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
    " user = coalesce(excluded.user, user), host = coalesce(excluded.host, host), "
    + ", ".join(f"{name} = min({name} + excluded.{name}, {_MOST})" for name in FIGURES)
)


class Source(NamedTuple):
    uid: int
    address: str
    export: str


# What found no room in some table. It still counts towards the totals.
OTHER = Source(-1, "", "")


class Entry(NamedTuple):
    source: Source
    user: str | None
    host: str | None
    figures: Sequence[int]


class Batch(NamedTuple):
    """What a server stores at once. The serial numbers of a run rise, so that none is counted twice."""

    run: str
    serial: int
    # Each with the start of its hour.
    entries: list[tuple[int, Entry]]
    # Those that are served, with whether they hold homes.
    exports: dict[str, bool]


class NewerFormat(Exception):
    """The text is the cause and the remedy."""


def weight(figures: Sequence[int]) -> int:
    """Of calls, bytes read and bytes written."""
    return figures[0] * BYTES_FOR_A_CALL + figures[1] + figures[2]


def added(figures: Sequence[int], more: Sequence[int]) -> list[int]:
    return [min(one + other, _MOST) for one, other in zip(figures, more, strict=True)]


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def store(directory: Path, batch: Batch) -> None:
    """It may be repeated after any failure."""
    (directory / NAME).touch(0o600)
    with _transaction(directory, "IMMEDIATE") as database:
        for statement in () if _has_tables(database) else _SCHEMA:
            database.execute(statement)
        if _holds(database, batch):
            return
        for start in {start for start, _ in batch.entries}:
            _add(database, HOUR, start, (entry for hour, entry in batch.entries if hour == start))
        database.execute("DELETE FROM exports")
        database.executemany("INSERT INTO exports VALUES (?, ?)", batch.exports.items())
        database.execute("UPDATE last_batch SET run = ?, serial = ?", (batch.run, batch.serial))


def shrink(directory: Path) -> None:
    """By the number of rows and not by age, so that a wrong clock removes nothing."""
    with _transaction(directory, "IMMEDIATE") as database:
        while _count(database, "seconds = ?", HOUR) > MOST_HOURLY_ROWS:
            (start,) = database.execute("SELECT min(start) FROM usage WHERE seconds = ?", (HOUR,)).fetchone()
            day = start - start % DAY
            _add(database, DAY, day, _take(database, HOUR, day))
        while _count(database, "seconds = ? AND uid >= 0", DAY) > MOST_DAILY_ROWS:
            query = "SELECT start FROM usage WHERE seconds = ? AND uid >= 0 ORDER BY start"
            (day,) = database.execute(query, (DAY,)).fetchone()
            _add(database, DAY, day, (Entry(OTHER, None, None, each.figures) for each in _take(database, DAY, day)))


def set_aside(directory: Path) -> None:
    (directory / NAME).rename(directory / DAMAGED_NAME)


def read(directory: Path, since: float, until: float, unsaved: Iterable[Batch]) -> tuple[list[Entry], dict[str, bool]]:
    """The entries, oldest first, of the periods that end after `since` and by `until`; and the exports last served.

    Those of the batches that are not stored yet are included.
    """
    entries, exports = [], {}
    if (directory / NAME).exists():
        with _transaction(directory, "DEFERRED") as database:
            if _has_tables(database):
                unsaved = [batch for batch in unsaved if not _holds(database, batch)]
                query = f"SELECT {_COLUMNS} FROM usage WHERE start + seconds > ? AND start + seconds <= ?"
                entries = _merged(database.execute(f"{query} ORDER BY seconds DESC, start", (since, until)))
                exports = {path: bool(homes) for path, homes in database.execute("SELECT * FROM exports")}
    for batch in unsaved:
        entries += [entry for start, entry in batch.entries if since < start + HOUR <= until]
        exports = batch.exports
    return entries, exports


@contextlib.contextmanager
def _transaction(directory: Path, kind: str) -> Iterator[sqlite3.Connection]:
    place = f"{(directory / NAME).absolute().as_uri()}?mode=rw"
    with contextlib.closing(sqlite3.connect(place, uri=True, isolation_level=None)) as database, database:
        # A kept journal needs no new blocks, so a full volume stops the history later.
        database.execute("PRAGMA journal_mode = PERSIST")
        database.execute(f"BEGIN {kind}")
        yield database


def _has_tables(database: sqlite3.Connection) -> bool:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise NewerFormat(f"it has format {version}, and this fusionpy reads {FORMAT}; upgrade fusionpy")
    return bool(version)


def _holds(database: sqlite3.Connection, batch: Batch) -> bool:
    query = "SELECT 1 FROM last_batch WHERE run = ? AND serial >= ?"
    return database.execute(query, (batch.run, batch.serial)).fetchone() is not None


def _count(database: sqlite3.Connection, condition: str, *values: int) -> int:
    return int(database.execute(f"SELECT count(*) FROM usage WHERE {condition}", values).fetchone()[0])


def _merged(rows: sqlite3.Cursor) -> list[Entry]:
    """One for each source, with its last known names, in the order in which they were last seen."""
    merged: dict[Source, Entry] = {}
    for uid, address, export, user, host, *figures in rows:
        source = Source(uid, address, export)
        if known := merged.pop(source, None):
            user, host, figures = user or known.user, host or known.host, added(known.figures, figures)
        merged[source] = Entry(source, user, host, figures)
    return list(merged.values())


def _take(database: sqlite3.Connection, seconds: int, day: int) -> list[Entry]:
    rows, values = "FROM usage WHERE seconds = ? AND start >= ? AND start < ?", (seconds, day, day + DAY)
    entries = _merged(database.execute(f"SELECT {_COLUMNS} {rows} ORDER BY start", values))
    database.execute(f"DELETE {rows}", values)
    return entries


def _add(database: sqlite3.Connection, seconds: int, start: int, entries: Iterable[Entry]) -> None:
    """The busiest get what room there is."""
    query = "SELECT uid, address, export FROM usage WHERE seconds = ? AND start = ?"
    present = set(database.execute(query, (seconds, start)))
    rows = []
    for source, user, host, figures in sorted(entries, key=lambda entry: weight(entry.figures), reverse=True):
        if len(present) < MOST_ROWS_IN_PERIOD:
            present.add(source)
        names = (*source, user, host) if source in present else (*OTHER, None, None)
        rows.append((seconds, start, *names, *figures))
    database.executemany(_ADD, rows)
