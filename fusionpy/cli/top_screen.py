"""What `fusionpy top` shows. Names only ever become `Text`, which reads no markup."""

import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fusionpy.blocking import start_thread
from fusionpy.cli.node import Answer, failures, rows_of
from fusionpy.cli.tables import Row, file_text, latency_text, machine_text, size_text, user_text
from fusionpy.usage.history import BYTES_FOR_A_CALL

_RATES = ("calls_per_second", "read_bytes_per_second", "written_bytes_per_second")
_BAR_WIDTH = 10
_KEY_SECONDS = 0.1
_FIGURES = "{:>4} {:>9} {:>9} {:>8} {:>9}  "
# By the key in a server's answer: the heading, what makes two rows the same, and a row's name.
_SECTIONS: dict[str, tuple[str, Callable[[Row], object], Callable[[Row], str]]] = {
    "users": ("USER", lambda row: row["uid"], lambda row: user_text(row) or "(no user)"),
    "clients": ("CLIENT", lambda row: row["address"], machine_text),
    "exports": ("EXPORT", lambda row: row["path"], lambda row: row["path"] or "(a former export)"),
    "files": ("FILE", id, file_text),
}


def _weight(row: Row) -> float:
    return float(row[_RATES[0]] * BYTES_FOR_A_CALL + row[_RATES[1]] + row[_RATES[2]])


def _added_up(rows: Sequence[Row]) -> dict[str, Any]:
    total = {**rows[0], **{rate: sum(row[rate] for row in rows) for rate in _RATES}}
    busy = sum(row[_RATES[0]] * (row["mean_seconds"] or 0) for row in rows)
    return total | {"mean_seconds": busy / total[_RATES[0]] if total[_RATES[0]] else None}


def _merged(answers: Sequence[Answer], key: str) -> list[dict[str, Any]]:
    alike: defaultdict[object, list[Row]] = defaultdict(list)
    for row in rows_of(answers, key):
        alike[_SECTIONS[key][1](row)].append(row)
    return sorted(map(_added_up, alike.values()), key=_weight, reverse=True)


def _share_out(lengths: dict[str, int], room: int) -> dict[str, int]:
    """Short tables leave their room to the long ones."""
    shares = {}
    for index, key in enumerate(sorted(lengths, key=lengths.__getitem__)):
        shares[key] = min(lengths[key], max(1, room // (len(lengths) - index)))
        room -= shares[key]
    return shares


def _shortened(name: str, width: int) -> str:
    """The end of a path says the most."""
    if cell_len(name) <= width:
        return name
    name = name[-max(width, 1) :]
    while name and cell_len(name) >= width:
        name = name[1:]
    return f"…{name}"


def _line(row: Row, name: str, total: Row, width: int | None) -> Text:
    share = _weight(row) / (_weight(total) or 1)
    read, written = (size_text(row[rate]) if row[rate] else "-" for rate in _RATES[1:])
    calls = f"{row[_RATES[0]]:,.0f}" if row[_RATES[0]] >= 1 else f"{row[_RATES[0]]:.1f}"
    figures = _FIGURES.format(f"{share:.0%}", read, written, calls, latency_text(row["mean_seconds"]) or "-")
    if width is None:
        return Text(figures + name)
    bar = Text(f"{'━' * round(share * _BAR_WIDTH):<{_BAR_WIDTH}} ", "red" if share > 0.5 else "green")
    name = _shortened(name, width - len(bar) - len(figures))
    return Text.assemble(bar, (figures + name, "bold" if share > 0.5 else ""))


def _summary(total: Row, answers: Sequence[Answer]) -> str:
    volumes = [answer["volume"] for answer in answers if answer["volume"]]
    read, written = (size_text(total[rate]) for rate in _RATES[1:])
    text = f"{time.strftime('%H:%M:%S')}  {read}/s read, {written}/s written, {total[_RATES[0]]:,.0f} calls/s"
    return f"{text} on {', '.join(volumes)}" if volumes else text


def layout(answers: Sequence[Answer], rows: int | None, size: tuple[int, int] | None = None) -> list[Text]:
    """`size` is a screen's width and height. Without one, names are whole and there are no bars."""
    width, height = size or (None, sys.maxsize)
    problems = [Text(line, "bold red") for line in failures(answers)]
    answers = [answer for answer in answers if not answer["error"]]
    if not answers:
        return problems
    total = _added_up([answer["total"] for answer in answers])
    lines = [Text.assemble((_summary(total, answers), "bold"), ("   q quits" if size else "", "dim")), *problems]
    if not total[_RATES[0]]:
        return [*lines, Text(), Text("No client has made a call.")]
    tables = {key: _merged(answers, key)[:rows] for key in _SECTIONS}
    shares = _share_out({key: len(table) for key, table in tables.items()}, height - len(lines) - 2 * len(tables))
    for key, (heading, _, name_of) in _SECTIONS.items():
        heading = _FIGURES.format("LOAD", "READ/s", "WRITE/s", "CALLS/s", "LATENCY") + heading
        heading = f"{'':<{_BAR_WIDTH + 1}}{heading}".ljust(width) if width else heading
        lines += [Text(), Text(heading, "reverse")]
        for row in tables[key][: shares[key]]:
            name = name_of(row) + (f"  ({user_text(row)})" if key == "files" and user_text(row) else "")
            lines.append(_line(row, name, total, width))
    return lines


def run(answers: list[Answer], take_sample: Callable[[], list[Answer]], rows: int | None) -> None:
    """Until q or Ctrl-C. It outlasts a server's restart."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # So that the terminal is put back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console()
    with contextlib.suppress(KeyboardInterrupt), _single_keys() as keyboards, console.screen() as screen:
        sample, shown = start_thread("sample", take_sample), None
        while not _wants_to_quit(keyboards):
            if sample.done():
                answers, shown = sample.result(), None
                sample = start_thread("sample", _after_pause(take_sample) if failures(answers) else take_sample)
            if shown != console.size:
                shown = console.size
                screen.update(Text("\n", no_wrap=True, overflow="crop").join(layout(answers, rows, shown)))


def _after_pause(take_sample: Callable[[], list[Answer]]) -> Callable[[], list[Answer]]:
    def take_later() -> list[Answer]:
        time.sleep(1)
        return take_sample()

    return take_later


@contextlib.contextmanager
def _single_keys() -> Iterator[list[int]]:
    if not os.isatty(0):
        yield []
        return
    settings = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield [0]
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _wants_to_quit(keyboards: list[int]) -> bool:
    ready, _, _ = select.select(keyboards, [], [], _KEY_SECONDS)
    return bool(ready) and (not (keys := os.read(ready[0], 64)) or b"q" in keys.lower())
