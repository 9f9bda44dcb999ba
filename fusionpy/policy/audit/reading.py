"""Reads a log's lines in order."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from fusionpy.policy.audit.directory import name_of, numbers_in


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
    for name in map(name_of, numbers_in(directory)):
        with open(os.path.join(directory, name), "rb") as file:
            for number, text in enumerate(file, 1):
                line = Line(name, number, text)
                yield line
                # The server is writing it, and its rest would look like another line.
                if not line.is_whole:
                    break
