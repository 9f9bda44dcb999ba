"""Reads a log's lines in order."""

import os
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import msgspec

from fusionpy.audit import checkpoints
from fusionpy.audit.directory import has_writer, name_of, numbers_in
from fusionpy.audit.records import FORMAT


class Line(NamedTuple):
    file: str
    number: int
    # Only the last of a file can lack its newline.
    text: bytes

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.number}"

    @property
    def is_whole(self) -> bool:
        return self.text.endswith(b"\n")


def lines_in(directory: str) -> Iterator[Line]:
    for name, file in _files_in(directory):
        with file:
            for number, text in enumerate(file, 1):
                line = Line(name, number, text)
                yield line
                # The server is writing it, and its rest would look like another line.
                if not line.is_whole:
                    break


def _files_in(directory: str) -> Iterator[tuple[str, BinaryIO]]:
    """The server may remove files meanwhile. The record that says so may then be in a file that is new."""
    numbers = deque(numbers_in(directory))
    while numbers:
        number = numbers.popleft()
        path, file = os.path.join(directory, name_of(number)), None
        try:
            file = open(path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            if os.path.islink(path):
                raise
        # Before the file is read: only one that already has a successor is complete.
        if not numbers:
            numbers += (each for each in numbers_in(directory) if each > number)
        if file:
            yield name_of(number), file


def recoverable_lines(path: str) -> Iterator[Line]:
    """The counts that a crashed server had saved. They have no place in the chain until the next start."""
    if has_writer(path):
        return
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        recovered = checkpoints.recover(directory)
    finally:
        os.close(directory)
    for number, record in enumerate(recovered, 1):
        record.format = FORMAT
        yield Line(checkpoints.NAME, number, msgspec.json.encode(record) + b"\n")
