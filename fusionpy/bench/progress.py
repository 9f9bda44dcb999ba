"""Tells the user, on standard error, how far the sweep has come."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from fusionpy.errors import printable

_ERASE_LINE = "\r\x1b[K"


def say(line: str) -> None:
    _write(f"{printable(line)}\n")


@contextlib.contextmanager
def ticking(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that shows the seconds gone by, in a line that only a terminal gets."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    shown = None

    def tick(elapsed: float) -> None:
        nonlocal shown
        if is_terminal and int(elapsed) != shown:
            shown = int(elapsed)
            _write(f"{_ERASE_LINE}{label}: {shown} s")

    try:
        yield tick
    finally:
        if shown is not None:
            _write(_ERASE_LINE)


def _write(text: str) -> None:
    # Losing the reader is no reason to lose the sweep.
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), text.encode(errors="backslashreplace"))
