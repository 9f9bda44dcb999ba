"""Reads the logins or e-mail addresses of a class from a table, as a spreadsheet saves it."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Collection, Sequence
from email.utils import parseaddr
from typing import BinaryIO, NamedTuple

MOST_BYTES = 4 << 20
_MOST_TITLE_ROWS = 100
_SEPARATORS = ",;\t|"
# With only letters, in lower case. Not "name" or "id", which are mostly something else.
_LOGINS = re.compile(r"(sis|student|unix|user)?(login|username|account)(name|id)?|user|userid|uid|netid|samaccountname")
_ADDRESSES = re.compile(r"(student|user)?e?mail(address)?")
_HOW_TO_CHOOSE = "give --column with the heading or number of the one that has the logins"


class RosterError(Exception):
    """The text is one line that gives the cause and the remedy."""


class Entry(NamedTuple):
    line: int
    # A login or an address.
    text: str


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_roster(file: BinaryIO, column: str | None = None) -> list[Entry]:
    """`column` is a heading, or a number from 1."""
    if len(content := file.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise RosterError(f"it is larger than {MOST_BYTES >> 20} MiB; split it")
    if b"\0" in content:
        raise RosterError("it is not UTF-8 text; save it as 'CSV UTF-8'")
    # The other columns may be in any encoding.
    text = content.decode("utf-8-sig", "surrogateescape")
    number = int(column) if column and re.fullmatch(r"[1-9][0-9]{0,3}", column) else None
    heading = None if number else column
    separator, header = _find_header(text, heading)
    rows = _rows(text, separator, strict=True)
    if header is None:
        index = _column_without_header(rows, heading, number)
    else:
        index = number - 1 if number else _column_in(header, heading)
        # A table that was printed or joined may repeat its header.
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
    if not rows:
        raise RosterError("it names nobody")
    return [_entry(row, index, header) for row in rows]


def _rows(text: str, separator: str, *, strict: bool = False) -> list[_Row]:
    """Those that are not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(line, stripped))
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise RosterError(f"line {line}: {error}; check its quotation marks") from None
    return rows


def _find_header(text: str, heading: str | None) -> tuple[str, _Row | None]:
    """With its separator. A title may have one of the words too, and so may a student's row."""
    tests, headers, widths = _tests_for(heading), [], {}
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        widths[separator] = usual = statistics.median_low([row.filled for row in rows] or [0])
        for row in rows[:_MOST_TITLE_ROWS]:
            if any(fits(cell) for cell in row.cells for fits in tests):
                headers.append((-min(row.filled, usual), row.line, -row.filled, separator, row))
    if headers:
        return min(headers)[-2:]
    return max(widths, key=lambda separator: (widths[separator] > 1, text.count(separator))), None


def _tests_for(heading: str | None) -> list[Callable[[str], object]]:
    """The most telling first."""
    if heading is not None:
        return [lambda cell: cell.casefold() == heading.strip().casefold()]
    return [lambda cell: _LOGINS.fullmatch(_letters(cell)), lambda cell: _ADDRESSES.fullmatch(_letters(cell))]


def _letters(cell: str) -> str:
    return re.sub(r"[\s_.:*-]", "", cell.lower())


def _column_in(header: _Row, heading: str | None) -> int:
    candidates = ([index for index, cell in enumerate(header.cells) if fits(cell)] for fits in _tests_for(heading))
    first, *others = next(filter(None, candidates))
    if others:
        names = " and ".join(f"'{header.cells[index]}'" for index in (first, *others))
        raise RosterError(f"line {header.line} has the columns {names}; {_HOW_TO_CHOOSE}")
    return first


def _column_without_header(rows: Sequence[_Row], heading: str | None, number: int | None) -> int:
    if heading is not None:
        raise RosterError(f"no column is headed '{heading}'")
    if number:
        return number - 1
    used = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    if len(used) > 1:
        raise RosterError(f"no column is headed 'login', 'username' or 'email'; {_HOW_TO_CHOOSE}")
    return min(used, default=0)


def _entry(row: _Row, index: int, header: _Row | None) -> Entry:
    if header and any(row.cells[len(header.cells) :]):
        raise RosterError(f"line {row.line} has more cells than the header; put quotes around one with a separator")
    if index >= len(row.cells) or not row.cells[index]:
        raise RosterError(f"line {row.line} has nothing in column {index + 1}; fill it in, or remove the line")
    return Entry(row.line, row.cells[index])


def logins_for(entry: str, domains: Collection[str]) -> list[str]:
    """What an entry may stand for, the most exact first. Only in `domains` is the start of an address a login."""
    address = _address(entry)
    local_part, _, domain = address.rpartition("@")
    forms = [address, *([local_part] if domain.lower() in domains else [])]
    return list(dict.fromkeys(spelling for form in forms for spelling in (form, form.lower())))


def domain_of(entry: str) -> str | None:
    return _address(entry).rpartition("@")[2].lower() if "@" in entry else None


def _address(entry: str) -> str:
    return (parseaddr(entry)[1] or entry) if entry.endswith(">") else entry.removeprefix("mailto:")
