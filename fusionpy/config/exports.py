"""The [[export]] tables."""

import itertools
from pathlib import PurePosixPath

import msgspec
from msgspec.structs import force_setattr

from fusionpy.config.checks import check_choice, check_flag, items, normal_path, parse_size
from fusionpy.errors import StartupError


class Export(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A folder, served at its own absolute path."""

    path: str
    read_only: bool = False
    root_squash: bool = True
    cache: bool = True
    audit: str = "off"
    homes: bool = False
    home_quota: int | str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "path", normal_path("export.path", self.path))
        check_flag("export.read_only", self.read_only)
        check_flag("export.root_squash", self.root_squash)
        check_flag("export.cache", self.cache)
        check_choice("export.audit", self.audit, ("off", "changes", "all"))
        check_flag("export.homes", self.homes)
        if self.home_quota is not None:
            force_setattr(self, "home_quota", parse_size("export.home_quota", self.home_quota))
            if not self.homes:
                raise StartupError("export.home_quota: applies only to home folders; add homes = true")


def separate_exports(value: object) -> tuple[Export, ...]:
    exports = items("export", value, Export)
    # Sorted by component, a folder comes straight before the first path inside it.
    for outer, inner in itertools.pairwise(sorted(PurePosixPath(export.path) for export in exports)):
        if inner == outer:
            raise StartupError(f"export.path: {inner} is exported twice; keep one")
        if inner.is_relative_to(outer):
            raise StartupError(f"export.path: {inner} is inside {outer}, and exports may not nest; keep one")
    return exports
