"""The byte ranges that one owner has locked in one file. They split and merge as POSIX locks do."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

_START, _END = attrgetter("start"), attrgetter("end")


class Range(NamedTuple):
    start: int
    # The first byte after it.
    end: int
    is_exclusive: bool

    def conflicts_with(self, other: "Range") -> bool:
        return (self.is_exclusive or other.is_exclusive) and self.start < other.end and other.start < self.end


class Edit(NamedTuple):
    """A change that has been worked out, and may yet be refused."""

    replaced: slice
    ranges: list[Range]

    @property
    def growth(self) -> int:
        return len(self.ranges) - int(self.replaced.stop - self.replaced.start)


class RangeSet:
    """In order and without overlaps. Neighbours that touch are of different kinds."""

    __slots__ = ("_ranges",)

    def __init__(self) -> None:
        self._ranges: list[Range] = []

    def __len__(self) -> int:
        return len(self._ranges)

    def __iter__(self) -> Iterator[Range]:
        return iter(self._ranges)

    def find_conflict(self, wanted: Range) -> Range | None:
        overlapping = self._ranges[self._overlapping(wanted.start, wanted.end)]
        return next((held for held in overlapping if held.is_exclusive or wanted.is_exclusive), None)

    def plan_lock(self, wanted: Range) -> Edit:
        # One byte wider, to take in the neighbours that it may merge with.
        replaced = self._overlapping(wanted.start - 1, wanted.end + 1)
        start, end, is_exclusive = wanted
        others = []
        for remnant in self._remnants(replaced, start, end):
            if remnant.is_exclusive == is_exclusive:
                start, end = min(start, remnant.start), max(end, remnant.end)
            else:
                others.append(remnant)
        return Edit(replaced, sorted([*others, Range(start, end, is_exclusive)]))

    def plan_unlock(self, start: int, end: int) -> Edit:
        replaced = self._overlapping(start, end)
        return Edit(replaced, self._remnants(replaced, start, end))

    def apply(self, edit: Edit) -> None:
        """Nothing may have changed since the edit was planned."""
        self._ranges[edit.replaced] = edit.ranges

    def _overlapping(self, start: int, end: int) -> slice:
        return slice(bisect_right(self._ranges, start, key=_END), bisect_left(self._ranges, end, key=_START))

    def _remnants(self, replaced: slice, start: int, end: int) -> list[Range]:
        """What the replaced ranges cover before `start` and from `end` on."""
        if replaced.start == replaced.stop:
            return []
        first, last = self._ranges[replaced.start], self._ranges[replaced.stop - 1]
        ends = Range(first.start, start, first.is_exclusive), Range(end, last.end, last.is_exclusive)
        return [remnant for remnant in ends if remnant.start < remnant.end]
