"""An export's schedule of snapshots."""

import msgspec

from fusionpy.config.checks import check_number, refusal

_MOST_OF_A_KIND = 300


class Schedule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How many of each kind are kept. docs/snapshots.md describes it."""

    hourly: int = 0
    daily: int = 0
    weekly: int = 0

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            check_number(f"export.snapshots.{name}", getattr(self, name), 0, _MOST_OF_A_KIND)
        if not (self.hourly or self.daily or self.weekly):
            raise refusal("export.snapshots", "keeps none; write, for example, { hourly = 24, daily = 7, weekly = 4 }")
