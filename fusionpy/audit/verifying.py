"""Checks a log's chain."""

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from fusionpy.audit import records
from fusionpy.audit.reading import Line
from fusionpy.audit.records import ORIGIN, Anchor, DamagedLine, Record

_MOST_FINDINGS = 100


@dataclass
class Verdict:
    records: int = 0
    head: Anchor | None = None
    # Signs that the log is not as the server wrote it.
    faults: list[str] = field(default_factory=list)
    # Places where the server itself wrote less than happened.
    gaps: list[str] = field(default_factory=list)
    # The last record that the server has removed, and the time of the first that is there.
    removed_through: Anchor | None = None
    begins: datetime | None = None


class Verifier:
    """After a fault it goes on from what it finds, so that it reports each fault once."""

    def __init__(self, anchors: Collection[Anchor], gaps_since: datetime | None = None) -> None:
        self._verdict = Verdict()
        self._anchors = set(anchors)
        self._unmet = set(anchors)
        self._gaps_since = gaps_since
        self._last: Record | None = None
        self._torn: list[Line] = []
        self._damaged_lines = 0
        # The faults that a later `prune` record may explain, each with the records that it misses.
        self._absences: dict[str, range] = {}
        self._archived = range(0)
        self._removed: list[range] = []

    def check(self, lines: Iterable[Line]) -> None:
        """Raises NewerFormat."""
        for line in lines:
            if not line.is_whole:
                self._torn.append(line)
                continue
            try:
                record, anchor = records.unseal(line.text)
            except DamagedLine as damage:
                self._fault(f"{line.place}: {damage}")
                self._damaged_lines += 1
                continue
            self._check_torn_lines(record)
            self._check_link(line, record)
            self._check_completeness(record)
            if record.event == "prune":
                self._accept_removal(record)
            self._verdict.begins = self._verdict.begins or record.time
            self._unmet.discard(anchor)
            self._last, self._verdict.head, self._damaged_lines = record, anchor, 0
            self._verdict.records += 1

    def conclude(self, is_being_written: bool) -> Verdict:
        head = self._verdict.head
        for anchor in sorted(self._unmet):
            if self._was_removed(anchor.sequence):
                # A log that was rewritten whole could claim the same, unless another anchor holds.
                if self._unmet == self._anchors:
                    gap = f"the anchor at record {anchor.sequence} is among the removed records; give a later one"
                    self._verdict.gaps.append(gap)
            elif head is None or anchor.sequence > head.sequence:
                self._fault(f"the log ends before the anchor at record {anchor.sequence}: its end was cut off")
            else:
                self._fault(f"the anchor at record {anchor.sequence} is not in the log: it was rewritten or cut")
        if not is_being_written:
            self._verdict.gaps += [f"{line.place}: the last line is torn" for line in self._torn]
            if self._last is None or self._last.event != "stop":
                self._verdict.gaps.append("the log has no stop record at its end: the server crashed, or it was cut")
        return self._verdict

    def _was_removed(self, sequence: int) -> bool:
        through = self._verdict.removed_through or ORIGIN
        return sequence <= through.sequence and any(sequence in each for each in (self._archived, *self._removed))

    def _accept_removal(self, record: Record) -> None:
        """After a crash, any of the files that it covers may still be there."""
        with contextlib.suppress(ValueError):
            through = Anchor.parse(record.removed_through or "")
            if through.sequence >= record.sequence:
                return
            self._verdict.removed_through = through
            for text, missing in list(self._absences.items()):
                if missing.stop - 1 <= through.sequence:
                    self._verdict.faults.remove(text)
                    self._removed.append(self._absences.pop(text))

    def _check_torn_lines(self, following: Record) -> None:
        """A crash may tear a line. The next start then says by how many bytes."""
        lacking = (following.torn_bytes or 0) - sum(len(line.text) for line in self._torn)
        is_archived = self._verdict.head is None and Anchor(following.sequence - 1, following.previous) in self._anchors
        if lacking and not (lacking > 0 and is_archived):
            place = self._torn[0].place if self._torn else f"before record {following.sequence}"
            text = f"{place}: a line was cut short, or a torn one was changed"
            self._fault(text, range(following.sequence, following.sequence))
        self._torn.clear()

    def _check_link(self, line: Line, record: Record) -> None:
        before, head = Anchor(record.sequence - 1, record.previous), self._verdict.head
        if head is None and before in self._anchors:
            self._unmet.discard(before)
            self._archived = range(1, record.sequence)
            return
        head = head or ORIGIN
        missing = before.sequence - head.sequence
        if before == head or 0 < missing == self._damaged_lines:
            return
        absent = range(head.sequence + 1, record.sequence)
        if missing > 0 and head == ORIGIN:
            self._fault(
                f"{line.place}: the log begins at record {record.sequence}, and the server did not remove all before"
                " it; if the earlier files were archived, give the head of the last as --anchor",
                absent,
            )
        elif missing > 0:
            self._fault(f"{line.place}: records {head.sequence + 1} to {before.sequence} are missing before it", absent)
        elif missing < 0:
            self._fault(f"{line.place}: record {record.sequence} is out of order, after record {head.sequence}")
        else:
            self._fault(f"{line.place}: record {record.sequence} does not follow from the one before, as it now is")

    def _check_completeness(self, record: Record) -> None:
        if self._gaps_since and record.time < self._gaps_since:
            return
        place = f"record {record.sequence}, {record.time:%Y-%m-%dT%H:%M:%SZ}"
        if record.event == "lost":
            self._verdict.gaps.append(f"{place}: {record.reason or f'{record.count} records were lost'}")
        elif record.unclean:
            torn = f", and left a torn line of {record.torn_bytes} bytes" if record.torn_bytes else ""
            self._verdict.gaps.append(f"{place}: the run before did not stop cleanly{torn}")

    def _fault(self, text: str, absent: range | None = None) -> None:
        faults = self._verdict.faults
        if absent is not None and len(faults) < _MOST_FINDINGS:
            self._absences[text] = absent
        if len(faults) <= _MOST_FINDINGS:
            faults.append(text if len(faults) < _MOST_FINDINGS else "and more")
