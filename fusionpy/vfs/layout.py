"""What is served just now, given the settings and the host's mounts. Everything here blocks."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from fusionpy import mounts
from fusionpy._native.vfs.references import FileRef
from fusionpy.config import Config, Export
from fusionpy.config.pseudo_paths import pseudo_paths
from fusionpy.errors import StartupError, printable
from fusionpy.logs import throttled_logger
from fusionpy.vfs.mount_table import FILE_SYSTEMS, Location, MountTable, is_mount_point
from fusionpy.vfs.rules import Rule, across_mount, is_open, is_writable, read_only, requiring, rules_of, with_fallback

logger = throttled_logger(__name__)


class Junction(NamedTuple):
    """An entry at which an export ends."""

    # Relative to that export.
    path: PurePosixPath
    # The pseudo path of the export that begins there, if any.
    inner: PurePosixPath | None
    # Of the directory that is nested or covered, or 0 for a file that a mount covers.
    inode: int
    is_mount: bool
    # To a client that is not served there, or else it is hidden.
    looks_empty: bool


class ServedExport(Export, frozen=True):
    """One from the settings, or a mount that one of those crosses."""

    pseudo: PurePosixPath = PurePosixPath()
    # The path to open it by.
    source: PurePosixPath = PurePosixPath()
    # The path of the export in the settings that it comes from.
    origin: str = ""
    # With those that it inherits.
    rules: tuple[Rule, ...] = ()
    junctions: tuple[Junction, ...] = ()
    # The inode numbers of the directories that lead to its nested exports, and of their roots.
    pinned: tuple[int, ...] = ()
    # Whether it is a fault if its volume takes no writes.
    is_written: bool = False

    def __hash__(self) -> int:
        return hash(self.path)


class Layout(NamedTuple):
    exports: list[ServedExport]
    # Those that wait for their `mount_point`, by pseudo path.
    awaited: dict[PurePosixPath, Export]


def mount_point_of(export: Export) -> str | None:
    return export.path if export.mount_point is True else export.mount_point or None


def is_awaited(export: Export, config: Config) -> bool:
    if (mount_point := mount_point_of(export)) is None:
        return False
    real = PurePosixPath(os.path.realpath(mount_point))
    return _is_redirected(export, config) or not (os.path.isdir(real) and is_mount_point(real))


def _is_redirected(export: Export, config: Config) -> bool:
    """While its directory is missing, a client of the outer export could put a symbolic link in its place."""
    paths = {each.path for each in config.exports}
    outer = next((parent for parent in PurePosixPath(export.path).parents if str(parent) in paths), None)
    below = outer and os.path.realpath(outer) / PurePosixPath(export.path).relative_to(outer)
    return outer is not None and PurePosixPath(os.path.realpath(export.path)) != below


def lay_out(config: Config, held: Mapping[ServedExport, FileRef] = {}, unfit: Container[str] = ()) -> Layout:
    """Raises StartupError.

    An export in `held` keeps its directory, wherever that has been moved. One whose path is in `unfit` goes on waiting.
    """
    try:
        return _Survey(config, held, unfit).layout()
    except OSError as error:
        raise StartupError(f"cannot export {error.filename}: {error.strerror or error}") from error


def private_directories(config: Config) -> dict[str, str]:
    """What no client may reach, by the word for it."""
    is_audited = any(export.audit != "off" for export in config.exports)
    return {"state": config.state_dir} | ({"audit": config.audit.directory} if is_audited else {})


def holds_directory(table: MountTable, location: Location, path: str) -> bool:
    """Within one file system. The last parts of the path need not exist."""
    real = PurePosixPath(os.path.realpath(path))
    for directory in (real, *real.parents):
        with contextlib.suppress(OSError):
            return location.path_to(table.locate(directory)) is not None
    return False


@dataclass(eq=False)
class _Place:
    settings: Export
    location: Location
    pseudo: PurePosixPath
    origin: str
    rules: list[Rule] = field(default_factory=list)
    is_served: bool = True
    # Another export has it at the same path, on its own file system.
    is_nested: bool = False


# A device, and a path from the top of its file system.
_OnVolume = tuple[str, PurePosixPath]
# By each directory above them.
_Nested = Mapping[_OnVolume, list[_Place]]


class _Survey:
    def __init__(self, config: Config, held: Mapping[ServedExport, FileRef], unfit: Container[str]) -> None:
        self._config, self._unfit = config, unfit
        self._held = {export.path: (export, root) for export, root in held.items() if not export.mount_point}
        # Held ones that no path leads to any more.
        self._detached: list[ServedExport] = []
        # The configured exports that lie inside others.
        self._inner: dict[_OnVolume, _Place] = {}
        self._table = MountTable()
        self._awaited: dict[PurePosixPath, Export] = {}
        # By real path. An awaited export is among them if its directory exists.
        self._places: dict[PurePosixPath, _Place] = {}
        self._entries_of = functools.cache(_read_entries)

    def layout(self) -> Layout:
        pseudo_by_path = pseudo_paths(self._config.exports)
        for export in self._config.exports:
            self._add(export, pseudo_by_path[PurePosixPath(export.path)])
        for real, place in self._places.items():
            if any(parent in self._places for parent in real.parents):
                self._inner[place.location.mount.device, place.location.on_volume] = place
        # Each needs the rules of those above it.
        for place in sorted(self._places.values(), key=lambda place: place.location.real.parts):
            self._settle(place)
        widest = self._widest_by_directory()
        nested = self._nested_by_directory()
        above_exports = {parent for real in self._places for parent in real.parents}
        exports = [
            self._describe(place, self._wider_view(place, widest), nested, above_exports)
            for place in self._places.values()
            if place.is_served
        ]
        return Layout([*exports, *self._detached], self._awaited)

    def _add(self, export: Export, pseudo: PurePosixPath) -> None:
        if export.path in self._unfit or is_awaited(export, self._config):
            self._awaited[pseudo] = export
            if not _is_redirected(export, self._config) and os.path.isdir(export.path):
                location = self._table.locate(export.path)
                self._places.setdefault(location.real, _Place(export, location, pseudo, export.path, is_served=False))
        elif path := self._path_of(export):
            location = self._table.locate(path)
            self._places[location.real] = _Place(export, location, pseudo, export.path)

    def _path_of(self, export: Export) -> str | None:
        if export.path not in self._held:
            return export.path
        earlier, root = self._held[export.path]
        for path in (export.path, os.readlink(root.path)):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(path), os.fstat(root.descriptor)):
                    return path
        self._detached.append(msgspec.structs.replace(earlier, source=PurePosixPath(root.path)))
        return None

    def _settle(self, place: _Place) -> None:
        real, inherited = place.location.real, []
        above = (self._places.get(parent) for parent in real.parents)
        if outer := next((each for each in above if each and each.is_served), None):
            place.is_nested = outer.location.path_to(place.location) == real.relative_to(outer.location.real)
            inherited = outer.rules if place.is_nested else across_mount(outer.rules)
        place.rules = inherited
        if place.origin == place.settings.path:
            own = rules_of(place.settings, self._config.kerberos is not None)
            place.rules = own
            if place.settings.inherit_rules:
                place.rules = with_fallback(own, requiring(place.settings.xprtsec, inherited))
        if place.is_served and is_open(across_mount(place.rules)):
            for path, mount in self._table.mounts_below(place.location).items():
                self._cross(place, path, mount)

    def _cross(self, outer: _Place, path: PurePosixPath, mount: mounts.Entry) -> None:
        real = outer.location.real / path
        is_taken = any(outer.location.real / each in self._places for each in (path, *path.parents[:-1]))
        if is_taken or mount.file_system not in FILE_SYSTEMS:
            return
        try:
            location = self._table.locate(real)
            os.statvfs(real)
        except OSError:
            # A file, or a volume that has failed. Neither may keep the others from being served.
            return
        if reason := self._why_not_crossed(outer, location):
            logger.warning("not serving the mount at %s, which %s", printable(str(real)), printable(reason))
            return
        own = {"path": str(outer.settings.path / path), "homes": False, "home_quota": None, "mount_point": False}
        settings = msgspec.structs.replace(outer.settings, **own, home_skeleton=True, snapshots=None)
        self._places[real] = place = _Place(settings, location, outer.pseudo / path, outer.origin)
        self._settle(place)

    def _why_not_crossed(self, outer: _Place, location: Location) -> str | None:
        for kind, directory in private_directories(self._config).items():
            if holds_directory(self._table, location, directory):
                return f"holds the {kind} directory"
        above = (
            self._inner.get((location.mount.device, up)) for up in (location.on_volume, *location.on_volume.parents)
        )
        if (inner := next(filter(None, above), None)) and inner.origin != outer.origin:
            return f"would be a way round the rules of {inner.origin}"
        return None

    def _nested_by_directory(self) -> _Nested:
        nested = defaultdict(list)
        for place in self._places.values():
            for directory in place.location.on_volume.parents if place.is_nested else ():
                nested[place.location.mount.device, directory].append(place)
        return nested

    def _widest_by_directory(self) -> dict[_OnVolume, Location]:
        writable = (each.location for each in self._places.values() if not each.location.mount.is_read_only)
        return {(each.mount.device, each.on_volume): each for each in reversed(list(writable))}

    def _wider_view(self, place: _Place, widest: Mapping[_OnVolume, Location]) -> Location:
        """Exports that overlap must share a mount: a file has one descriptor, and no rename goes between mounts."""
        own = place.location
        for directory in reversed((own.on_volume, *own.on_volume.parents)):
            holder = widest.get((own.mount.device, directory))
            if holder and holder.mount == own.mount:
                break
            if holder:
                with contextlib.suppress(OSError):
                    view = self._table.locate(holder.real / own.on_volume.relative_to(directory))
                    if (view.mount, view.inode) == (holder.mount, own.inode):
                        return view
        return own

    def _describe(
        self, place: _Place, view: Location, nested: _Nested, above_exports: set[PurePosixPath]
    ) -> ServedExport:
        junctions = {each.path: each for each in (*self._nested_in(place, nested), *self._mounts_in(place, view))}
        outermost = [each for each in junctions.values() if not any(up in junctions for up in each.path.parents)]
        pinned = set()
        for junction in outermost:
            if junction.inner or not junction.is_mount or place.location.real / junction.path in above_exports:
                pinned |= {junction.inode, *(os.stat(view.real / up).st_ino for up in junction.path.parents[:-1])}
        mount, is_crossed = place.location.mount, place.origin != place.settings.path
        return ServedExport(
            **msgspec.structs.asdict(place.settings),
            pseudo=place.pseudo,
            source=view.real,
            origin=place.origin,
            # The kernel would not refuse a file that the server has found through another mount.
            rules=tuple(read_only(place.rules) if mount.is_read_only_view else place.rules),
            junctions=tuple(sorted(outermost, key=lambda junction: junction.path)),
            pinned=tuple(sorted(pinned)),
            is_written=is_writable(place.rules) and not (is_crossed and mount.is_read_only),
        )

    def _nested_in(self, outer: _Place, nested: _Nested) -> Iterator[Junction]:
        """Also those that it holds only through a bind mount, which would else be a way round their rules."""
        top = outer.location.on_volume
        for inner in nested.get((outer.location.mount.device, top), ()):
            path, pseudo = inner.location.on_volume.relative_to(top), inner.pseudo if inner.is_served else None
            yield Junction(path, pseudo, inner.location.inode, is_mount=False, looks_empty=not inner.is_served)

    def _mounts_in(self, outer: _Place, view: Location) -> Iterator[Junction]:
        """Only the directory above each is touched, since a mount may be of a server that is dead."""
        for path in self._table.mounts_below(view) | self._table.mounts_below(outer.location):
            inner = self._places.get(outer.location.real / path)
            pseudo = inner.pseudo if inner and inner.is_served else None
            # Users can move a mount out of reach, as below a path that is too long. Clients then do not see it.
            with contextlib.suppress(OSError):
                inode = self._entries_of(view.real / path.parent).get(path.name, 0)
                yield Junction(path, pseudo, inode, is_mount=True, looks_empty=inode != 0)


def _read_entries(directory: PurePosixPath) -> dict[str, int]:
    """The inode numbers of its subdirectories. Unlike stat, the listing gives those that mounts cover."""
    with os.scandir(directory) as entries:
        return {entry.name: entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
