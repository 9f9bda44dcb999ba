"""A set of ranges against a model that keeps each byte by itself."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from fusionpy.state.ranges import Range, RangeSet

SIZE = 24
spans = st.lists(st.integers(0, SIZE), min_size=2, max_size=2, unique=True).map(sorted)
# Exclusive, shared or unlocked.
changes = st.lists(st.tuples(spans, st.sampled_from([True, False, None])), max_size=30)


def runs_of(model: list[bool | None]) -> list[Range]:
    runs = []
    for kind, group in itertools.groupby(range(SIZE), model.__getitem__):
        if kind is not None:
            offsets = list(group)
            runs.append(Range(offsets[0], offsets[-1] + 1, kind))
    return runs


@given(changes, spans, st.booleans())
def test_ranges_and_conflicts_match_the_model(changes, probed, is_exclusive):
    ranges, model = RangeSet(), [None] * SIZE
    wanted = Range(*probed, is_exclusive)
    for (start, end), kind in changes:
        edit = ranges.plan_unlock(start, end) if kind is None else ranges.plan_lock(Range(start, end, kind))
        before = runs_of(model)
        assert list(ranges) == before
        ranges.apply(edit)
        model[start:end] = [kind] * (end - start)
        runs = runs_of(model)
        assert list(ranges) == runs
        assert edit.growth == len(runs) - len(before)

        contested = {at for at in range(*probed) if model[at] or (is_exclusive and model[at] is not None)}
        conflicts = [run for run in runs if contested.intersection(range(run.start, run.end))]
        assert [run for run in runs if run.conflicts_with(wanted)] == conflicts
        assert ranges.find_conflict(wanted) == (conflicts[0] if conflicts else None)
