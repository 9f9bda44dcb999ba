"""The [audit] table."""

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import check_choice, check_number, normal_path, refusal
from fusionpy.config.units import Seconds, lacks_unit, parse_seconds, parse_space

DEFAULT_DIRECTORY = "/var/log/fusionpy"
_KIB, _GIB = 1 << 10, 1 << 30
_DAY = 86400


class Audit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The log of the exports that set `audit`. docs/audit.md describes each setting."""

    directory: str = DEFAULT_DIRECTORY
    rotate_size: int | str = 256 << 20
    interval_seconds: Seconds = 60
    on_failure: str = "wait"
    queue_size: int | str = 8 << 20
    known_names: int = 1_000_000
    retention: Seconds = 0
    retention_size: int | str = 0

    def __post_init__(self) -> None:
        force_setattr(self, "directory", normal_path("audit.directory", self.directory))
        for key, largest in (("rotate_size", 1024 * _GIB), ("queue_size", _GIB)):
            force_setattr(self, key, parse_space(f"audit.{key}", getattr(self, key), 4 * _KIB))
            check_number(f"audit.{key}", getattr(self, key), 4 * _KIB, largest)
        force_setattr(
            self, "interval_seconds", parse_seconds("audit.interval_seconds", self.interval_seconds, 1, 86400)
        )
        check_choice("audit.on_failure", self.on_failure, ("wait", "continue"))
        check_number("audit.known_names", self.known_names, 1000, 100_000_000)
        force_setattr(self, "retention", _parse_retention("audit.retention", self.retention))
        force_setattr(self, "retention_size", parse_space("audit.retention_size", self.retention_size))


def _parse_retention(key: str, value: object) -> int:
    """Days that were taken for seconds, or months for minutes, would empty the log."""
    remedy = 'give from 1 to 36500 days, as in "180d" or "26w", or 0 to keep everything'
    try:
        seconds = parse_seconds(key, value, 0, 36500 * _DAY)
    except ValueError:
        raise refusal(key, f"{value!r} is not a time to keep records for; {remedy}") from None
    if 0 < seconds < _DAY:
        raise refusal(key, f"{value!r} {'has no unit' if lacks_unit(value) else 'is less than a day'}; {remedy}")
    return seconds
