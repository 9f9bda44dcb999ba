"""Markdown tables, padded so that they also read well in a terminal."""

from collections.abc import Sequence

MISSING = "-"


def cell(value: object) -> str:
    """Measured numbers get about three significant digits."""
    if value is None:
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        decimals = next((count for count, least in enumerate((99.95, 9.995, 0.1)) if abs(value) >= least), 3)
        return f"{value:,.{decimals}f}" if value else "0"
    return str(value).replace("|", r"\|")


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Leaves out columns that have no value. Without rows it is empty."""
    columns = []
    for heading, *values in zip(headings, *rows, strict=True):
        if all(value is None for value in values):
            continue
        texts = [cell(value) for value in values]
        width = max(3, len(heading), *map(len, texts))
        if any(isinstance(value, str) for value in values):
            columns.append([text.ljust(width) for text in (heading, "-" * width, *texts)])
        else:
            columns.append([text.rjust(width) for text in (heading, "-" * (width - 1) + ":", *texts)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
