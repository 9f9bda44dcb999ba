"""`fusionpy usage`. It needs no running server."""

import contextlib
import functools
import math
import os
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from fusionpy.admin.view import as_text
from fusionpy.audit.records import bytes_of
from fusionpy.blocking import start_thread
from fusionpy.cli.control import NoServer, ask
from fusionpy.cli.node import Answer, ask_all, node_options, report, rows_of, warn
from fusionpy.cli.tables import Columns, Row, csv_lines, machine_text, size_text, table, user_text
from fusionpy.cli.times import read_time
from fusionpy.errors import printable
from fusionpy.identity import accounts
from fusionpy.usage import history, space
from fusionpy.usage.history import FIGURES, OTHER, Batch, Entry, Source

# For the history, the quotas and the names.
_READING_SECONDS = 50
_SPACE_SECONDS = 20
# By table, the field that tells its rows apart, and the one that names them.
_KEYS = {"user": ("uid", "user"), "client": ("address", "host"), "export": ("path", "path"), "home": ("path", "path")}
_NUMBERS = (*FIGURES, "space_bytes")
_TRAFFIC: Columns = {
    ">OPERATIONS": lambda row: f"{row['operations']:,}",
    ">READ": lambda row: size_text(row["read_bytes"]),
    ">WRITTEN": lambda row: size_text(row["written_bytes"]),
    ">COPIED": lambda row: size_text(row["copied_bytes"]),
}
_SPACE: Columns = {">SPACE": lambda row: size_text(row["space_bytes"])}
_TABLES: dict[str, Columns] = {
    "user": {**_TRAFFIC, **_SPACE, "USER": lambda row: user_text(row) or "(no account)"},
    "client": {**_TRAFFIC, "CLIENT": machine_text},
    "export": {**_TRAFFIC, **_SPACE, "EXPORT": lambda row: row["path"]},
    "home": {**_SPACE, "HOME": lambda row: row["path"]},
}


@click.command(short_help="Show bytes, operations and space by user, client and export.")
@click.option("--since", metavar="TIME", callback=read_time, help="From this date, time or age, such as 30d.")
@click.option("--until", metavar="TIME", callback=read_time, help="Before this date, time or age.")
@click.option("--by", "kinds", type=click.Choice(list(_KEYS)), multiple=True, help="Only this table.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@node_options
def usage(
    since: datetime | None,
    until: datetime | None,
    kinds: tuple[str, ...],
    as_csv: bool,
    state_dir: str | None,
    as_json: bool,
) -> int:
    """Show bytes, operations and space by user, client and export, the busiest first.

    Times are rounded down to the hour. Space is what is occupied now, where XFS quotas count it.
    """
    if as_csv and as_json:
        raise click.UsageError("give either --csv or --json")
    if since and until and since >= until:
        raise click.UsageError("--since must be earlier than --until, as in --since 30d --until 7d")
    shown = [kind for kind in _KEYS if kind in kinds or not kinds]
    span = since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf
    answers = ask_all(state_dir, "usage", {}, _READING_SECONDS, functools.partial(_usage_on, shown, *span))
    times = {"since": since and since.isoformat(), "until": until and until.isoformat()}
    status = report(answers, as_json, functools.partial(_csv if as_csv else _tables, shown), **times)
    for answer in answers:
        for text in answer.get("warnings", ()):
            warn(text)
    return status


def _usage_on(
    kinds: list[str], since: float, until: float, state_dir: str, command: str, arguments: Mapping[str, object]
) -> dict[str, Any]:
    place = Path(state_dir, history.NAME)
    try:
        live = ask(state_dir, command, arguments)
    except NoServer:
        if not place.exists():
            raise NoServer(f"no server has recorded usage in {state_dir}; start one, or give --state-dir") from None
        live = {"batches": [], "failure": None}
    try:
        entries, exports = history.read(place.parent, since, until, msgspec.convert(live["batches"], list[Batch]))
    except (OSError, sqlite3.Error, history.NewerFormat) as error:
        raise click.ClickException(f"cannot read {place}: {getattr(error, 'strerror', None) or error}") from None
    occupied = _space_in({} if kinds == ["client"] else exports)
    warnings = [f"the space in {path} is not known: {cause}" for path, cause in occupied.failures.items()]
    if live["failure"]:
        warnings.append(f"the latest usage is only in the server's memory: {place}: {live['failure']}")
    known = [entry for entry in entries if entry.source != OTHER]
    tables = {
        "user": lambda: _users(known, occupied.users),
        "client": lambda: _grouped("client", known, lambda entry: (entry.source.address, entry.host), {}),
        "export": lambda: _paths("export", known, occupied.exports),
        "home": lambda: _paths("home", [], occupied.homes),
    }
    return {
        "total": _sum_of(entries),
        "other": _sum_of(entry for entry in entries if entry.source == OTHER),
        **{f"{kind}s": tables[kind]() for kind in kinds},
        "warnings": [printable(text) for text in warnings],
    }


def _space_in(exports: Mapping[str, bool]) -> space.Space:
    """A volume that hangs must not cost the rest of the report."""
    paths = {os.fsdecode(bytes_of(path)): has_homes for path, has_homes in exports.items()}
    try:
        return start_thread("space", lambda: space.measure(paths)).result(_SPACE_SECONDS)
    except TimeoutError:
        return space.Space(failures={"the exports": "a volume does not answer; see fusionpy health"})


def _sum_of(entries: Iterable[Entry]) -> dict[str, int]:
    figures = [entry.figures for entry in entries]
    return {name: sum(each[index] for each in figures) for index, name in enumerate(FIGURES)}


def _grouped(
    kind: str, entries: list[Entry], key_and_name: Callable[[Entry], tuple[Any, str | None]], sizes: Mapping[Any, int]
) -> list[dict[str, Any]]:
    """A name is the last that was known."""
    groups: dict[Hashable, list[Entry]] = {key: [] for key in sizes}
    names = {}
    for entry in entries:
        key, name = key_and_name(entry)
        groups.setdefault(key, []).append(entry)
        if name:
            names[key] = name
    key_field, name_field = _KEYS[kind]
    return _busiest_first(
        {name_field: names.get(key)} | {key_field: key, **_sum_of(group), "space_bytes": sizes.get(key)}
        for key, group in groups.items()
    )


def _paths(kind: str, entries: list[Entry], sizes: Mapping[str, int]) -> list[dict[str, Any]]:
    shown = {as_text(path): size for path, size in sizes.items()}
    return _grouped(kind, entries, lambda entry: (entry.source.export, None), shown)


def _users(entries: list[Entry], sizes: Mapping[int, int]) -> list[dict[str, Any]]:
    def uid_of(source: Source) -> int | None:
        return None if source.uid == accounts.NO_ID else source.uid

    rows = _grouped("user", entries, lambda entry: (uid_of(entry.source), entry.user), sizes)
    # After a failure of the name service, each further question could wait as long.
    with contextlib.suppress(accounts.IdentityError):
        for row in rows:
            if row["uid"] is not None and not row["user"]:
                with contextlib.suppress(accounts.UnknownAccount):
                    row["user"] = as_text(accounts.user_name(row["uid"]))
    return rows


def _busiest_first(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: (-history.weight([row[name] for name in FIGURES]), -(row["space_bytes"] or 0)))


def _of_node(answers: list[Answer], kind: str) -> list[dict[str, Any]]:
    """The volumes' rows, added up."""
    key_field, name_field = _KEYS[kind]
    sums: dict[Hashable, dict[str, Any]] = {}
    for row in rows_of(answers, f"{kind}s"):
        if (total := sums.setdefault(row[key_field], row)) is not row:
            total[name_field] = total[name_field] or row[name_field]
            total |= {name: (total[name] or 0) + row[name] for name in _NUMBERS if row[name] is not None}
    return _busiest_first(row | {"volume": None} for row in sums.values())


def _total(answers: list[Answer], key: str) -> dict[str, int]:
    return {name: sum(answer[key][name] for answer in answers) for name in FIGURES}


def _tables(kinds: list[str], answers: list[Answer]) -> list[str]:
    lines = []
    for kind in kinds:
        if rows := _of_node(answers, kind):
            has_space = any(row["space_bytes"] is not None for row in rows)
            columns = {heading: cell for heading, cell in _TABLES[kind].items() if has_space or heading not in _SPACE}
            lines += [*table(columns, rows), ""]
    for key, heading in (("other", "Not told apart"), ("total", "Total")):
        figures = _total(answers, key)
        if key == "total" or any(figures.values()):
            texts = (f"{cell(figures)} {column[1:].lower()}" for column, cell in _TRAFFIC.items())
            lines.append(f"{heading}: {', '.join(texts)}")
    return lines


def _csv(kinds: list[str], answers: list[Answer]) -> list[str]:
    rows: list[Row] = []
    for kind in kinds:
        unknown = dict.fromkeys(FIGURES if kind == "home" else ())
        rows += [row | unknown | {"kind": kind, "name": row[_KEYS[kind][1]]} for row in _of_node(answers, kind)]
    if any((other := _total(answers, "other")).values()):
        rows.append({"kind": "other", **other})
    return csv_lines(("kind", "name", "uid", "address", *_NUMBERS), rows, names=["name"])
