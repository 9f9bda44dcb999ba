"""Reads the TOML file, and puts its faults in the words of whoever wrote it."""

import codecs
import difflib
import re
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fusionpy.config.server import Config
from fusionpy.errors import StartupError

MAX_FILE_BYTES = 1 << 20


def load_config(path: Path) -> Config:
    """Read a TOML file. Any fault is a StartupError that names the file, and the key or the line."""
    try:
        return msgspec.convert(_read_toml(path), Config)
    except msgspec.ValidationError as error:
        raise StartupError(f"{path}: {_explain(error)}") from None
    except StartupError as error:
        raise StartupError(f"{path}: {error}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StartupError(f"cannot read the configuration file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise StartupError("larger than 1 MiB, so not a configuration file; check the path")
    text = _decode(content)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise StartupError(f"not valid TOML: {error}{_quote_line(text, str(error))}") from None


def _decode(content: bytes) -> str:
    # Windows editors and PowerShell write byte-order marks, and the latter UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StartupError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def _quote_line(text: str, message: str) -> str:
    """The line that tomllib complained of, with any look-alike quotes and spaces made visible."""
    place = re.search(r"at line (\d+)", message)
    if place is None:
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip(" \t\r")
    return f": {line[:80]!a}"


def _keys_by_table(table: str, kind: object) -> Iterator[tuple[str, tuple[str, ...]]]:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        yield table, kind.__struct_encode_fields__
        for field in msgspec.structs.fields(kind):
            yield from _keys_by_table(f"{table}.{field.encode_name}".lstrip("."), field.type)
    for member in typing.get_args(kind):
        yield from _keys_by_table(table, member)


_TYPE_WORDS = {
    "array": "a list in [brackets]",
    "bool": "true or false",
    "float": "a decimal number",
    "int": "a whole number",
    "object": "a table",
    "str": "text in quotes",
}


def _explain(error: msgspec.ValidationError) -> str:
    """Put msgspec's complaint in the words of the TOML file."""
    problem, _, location = str(error).partition(" - at `$.")
    # People count [[export]] tables from 1.
    place = re.sub(r"\[(\d+)\]", lambda index: f"[{int(index[1]) + 1}]", location.rstrip("`"))
    prefix = f"{place}." if place else ""
    table = re.sub(r"\[\d+\]", "", place)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"{prefix}{unknown[1]}: unknown key; {_suggest_key(unknown[1], table)}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        if table not in ("", "export"):
            return f"{prefix}{missing[1]}: missing; each {table} table needs it"
        return f'{prefix}{missing[1]}: missing; each folder needs an [[export]] table with path = "/folder"'
    if wrong := re.fullmatch(r"Expected `(\w+).*`, got `(\w+)`", problem):
        if place.startswith("export") and "." not in place:
            return f'{place}: write [[export]], in double brackets, above each path = "/folder"'
        expected, found = (_TYPE_WORDS.get(name, f"a {name}") for name in wrong.groups())
        return f"{place}: expected {expected}, not {found}"
    return str(error)


def _suggest_key(key: str, table: str) -> str:
    keys = dict(_keys_by_table("", Config))
    # In TOML a key belongs to the last table header above it, which often surprises.
    if key in keys[""]:
        return "move it to the top of the file, above the first table"
    if home := next((name for name in keys if key in keys[name]), None):
        return f"move it into the {home} table"
    known = keys.get(table, ())
    if close := difflib.get_close_matches(key.lower(), known, n=1):
        return f"did you mean {close[0]}?"
    return f"the keys here are {', '.join(known)}"
