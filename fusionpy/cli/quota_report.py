"""What `fusionpy quota` prints: tables, or JSON."""

import json
import os
from collections.abc import Sequence

import click

from fusionpy.errors import printable
from fusionpy.identity import accounts
from fusionpy.quota.quotas import Quota

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_FIGURES = ("USED", "LIMIT", "FILES", "LIMIT")

# A quota, with its user's name or its directory's path if that is known.
_Row = tuple[Quota, str | None]


class Report:
    def __init__(self) -> None:
        self._users: list[_Row] = []
        self._directories: list[_Row] = []
        self._has_directory = True

    def add_user(self, quota: Quota) -> None:
        self._users.append((quota, self._name_of(quota.id)))

    def add_directory(self, quota: Quota, path: str | None) -> None:
        self._directories.append((quota, path))

    def show(self, as_json: bool) -> None:
        click.echo(os.fsencode(self._as_json() if as_json else self._as_text()))

    def _name_of(self, uid: int) -> str | None:
        try:
            return accounts.user_name(uid) if self._has_directory else None
        except accounts.IdentityError as error:
            # Each further question could wait as long as this one did.
            self._has_directory = isinstance(error, accounts.UnknownAccount)
            return None

    def _as_json(self) -> str:
        users = [{"uid": quota.id, "name": name, **figures(quota)} for quota, name in self._users]
        directories = [{"project": quota.id, "path": path, **figures(quota)} for quota, path in self._directories]
        return json.dumps({"users": users, "folders": directories}, indent=2)

    def _as_text(self) -> str:
        parts = (("USER", "uid", self._users), ("DIRECTORY", "project", self._directories))
        return "\n\n".join(_table(*part) for part in parts if part[-1]) or "No directory has a quota."


def format_size(size: int) -> str:
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:.1f}".removesuffix(".0") + _UNITS[power]


def figures(quota: Quota) -> dict[str, int | None]:
    return {
        "used_bytes": quota.used_bytes,
        "max_bytes": quota.max_bytes or None,
        "used_files": quota.used_files,
        "max_files": quota.max_files or None,
    }


def _table(heading: str, id_word: str, rows: Sequence[_Row]) -> str:
    """The name comes last, so that one of any width leaves the columns straight."""
    numbers = [_FIGURES, *(_cells(quota) for quota, _ in rows)]
    names = [heading, *(printable(name) if name else f"({id_word} {quota.id})" for quota, name in rows)]
    return "\n".join(
        "".join(f"{cell:>10}  " for cell in cells) + name for cells, name in zip(numbers, names, strict=True)
    )


def _cells(quota: Quota) -> tuple[str, str, str, str]:
    max_size = format_size(quota.max_bytes) if quota.max_bytes else "-"
    return format_size(quota.used_bytes), max_size, str(quota.used_files), str(quota.max_files or "-")
