"""Reads the TOML file, and names the line of each fault."""

import contextlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fusionpy.config import bounds, faults
from fusionpy.config.bounds import MAX_FILE_BYTES as MAX_FILE_BYTES
from fusionpy.config.server import Config
from fusionpy.config.syntax import explain_syntax
from fusionpy.errors import StartupError

_LONGEST_PROBLEM = 2000


class FileFault(StartupError):
    """A fault in a configuration file. It has no line if it is of the file as a whole."""

    def __init__(self, path: Path, problem: str, line: int | None = None) -> None:
        super().__init__(f"{path}: {problem}" if line is None else f"{path}: line {line}: {problem}")
        self.path, self.problem, self.line = path, problem, line

    def __reduce__(self) -> tuple[type["FileFault"], tuple[Path, str, int | None]]:
        return FileFault, (self.path, self.problem, self.line)


class TomlFile:
    """A file that has been read, and that can be held to further checks. Raises FileFault."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = self._decode(self._read())
        self.document = self._parse()

    @contextlib.contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Turns a StartupError into a FileFault, at the line of the setting that it is about."""
        try:
            yield
        except StartupError as error:
            # Only a fault pays for the import of tomlkit.
            from fusionpy.config.locating import line_of

            line = line_of(self._text, error.setting) if error.setting else None
            raise FileFault(self.path, _shortened(str(error)), line) from None

    def _read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise FileFault(self.path, f"cannot read the configuration file: {error.strerror}") from None
        if len(content) > MAX_FILE_BYTES:
            raise FileFault(self.path, "larger than 1 MiB, so not a configuration file; check the path")
        return content

    def _decode(self, content: bytes) -> str:
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            problem = "not UTF-8; save the file as UTF-8, or convert it, as with iconv -f UTF-16 -t UTF-8"
            raise FileFault(self.path, problem, line) from None

    def _parse(self) -> dict[str, Any]:
        if line := bounds.line_of_deep_key(self._text):
            raise FileFault(self.path, bounds.TOO_DEEP, line)
        try:
            document = tomllib.loads(self._text)
            bounds.check_shape(document)
        except RecursionError:
            raise FileFault(self.path, bounds.TOO_DEEP) from None
        except bounds.OutOfBounds as error:
            raise FileFault(self.path, str(error)) from None
        except ValueError as error:
            raise FileFault(self.path, *explain_syntax(self._text, str(error))) from None
        return document


class ConfigFile(TomlFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self.naming_lines():
            self.config = faults.convert(self.document)


def _shortened(problem: str) -> str:
    """A huge value is quoted in the middle, and the fix is at the end."""
    half = _LONGEST_PROBLEM // 2
    return problem if len(problem) <= _LONGEST_PROBLEM else f"{problem[:half]} ... {problem[-half:]}"


def load_config(path: Path) -> Config:
    """Read a TOML file. Any fault is a StartupError that names the file, the line and the key."""
    return ConfigFile(path).config
