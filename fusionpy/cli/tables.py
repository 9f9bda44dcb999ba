"""Plain tables, and the words for what is in them. The server has made every name printable."""

import csv
import io
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from fusionpy.cli.quota_report import format_size

Row = Mapping[str, Any]
# By heading. One that begins with ">" is set to the right.
Columns = Mapping[str, Callable[[Row], object]]


def table(columns: Columns, rows: Sequence[Row]) -> list[str]:
    """Rows of a cluster's volumes get a column for that. Put paths last, where their width does not matter."""
    from rich.cells import cell_len

    if any(row.get("volume") for row in rows):
        columns = {"VOLUME": lambda row: row["volume"], **columns}
    aligned = []
    for heading, cell_of in columns.items():
        values = (cell_of(row) for row in rows)
        cells = [heading.removeprefix(">"), *("-" if value in (None, "") else str(value) for value in values)]
        width = max(map(cell_len, cells))
        gaps = ((cell, " " * (width - cell_len(cell))) for cell in cells)
        aligned.append([gap + cell if heading.startswith(">") else cell + gap for cell, gap in gaps])
    return ["  ".join(cells).rstrip(" ") for cells in zip(*aligned, strict=True)]


def csv_lines(fields: Sequence[str], rows: Sequence[Row], names: Collection[str]) -> list[str]:
    """The fields in `names` hold printable text that users chose, which must stay text in a spreadsheet."""
    output = io.StringIO()
    writer = csv.DictWriter(output, fields, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({**row, **{name: _cell_text(row[name]) for name in names if row.get(name)}} for row in rows)
    return output.getvalue().splitlines()


def _cell_text(name: str) -> str:
    """No formula or number begins with a letter. In many countries a semicolon begins a new cell."""
    return ("" if name[0].isalpha() or name[0] == "/" else "'") + name.replace(";", r"\x3b")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: int | None) -> str | None:
    return None if size is None else format_size(size)


def duration_text(seconds: int) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"


def latency_text(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"


def user_text(row: Row) -> str | None:
    return row["user"] or (None if row["uid"] is None else f"uid {row['uid']}")


def machine_text(row: Row) -> str:
    return f"{row['host']} ({row['address']})" if row["host"] else str(row["address"])


def file_text(row: Row) -> str:
    if row["path"]:
        return f"{row['path']} (removed)" if row["removed"] else str(row["path"])
    place = row["export"] or "a former export"
    return f"(inode {row['inode']} in {place})" if row["inode"] else f"(a file in {place})"
