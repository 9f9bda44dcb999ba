"""Makes a Config of a TOML document, and puts msgspec's complaints in the words of whoever wrote the file."""

import functools
import operator
import re
from typing import Any, TypeVar

import msgspec

from fusionpy.config.checks import SettingError
from fusionpy.config.exports import refuse_nothing_to_inherit
from fusionpy.config.keys import keys_by_table, suggest_key
from fusionpy.config.server import Config
from fusionpy.errors import Setting, StartupError

_Struct = TypeVar("_Struct", bound=msgspec.Struct)

_TYPE_WORDS = {
    "array": "a list in [brackets]",
    "bool": "true or false",
    "float": "a decimal number",
    "int": "a whole number",
    "object": "a table",
    "str": "text in quotes",
}
_SIZES = ("home_quota", "hot_memory", "rotate_size", "queue_size", "bandwidth")


def convert(document: dict[str, Any]) -> Config:
    """Any fault is a StartupError that knows its setting."""
    config = convert_to(Config, document)
    refuse_nothing_to_inherit(config.exports)
    return config


def convert_to(kind: type[_Struct], document: dict[str, Any]) -> _Struct:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise _explain(error, document, kind) from None


def _spell(setting: Setting) -> str:
    """People count [[export]] tables from 1."""
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in setting).removeprefix(".")


def _explain(error: msgspec.ValidationError, document: dict[str, Any], kind: type) -> StartupError:
    cause = error.__cause__
    parts = re.fullmatch(r"(.*?)(?: - at `\$([\w.\[\]]*)`)?", str(error), re.DOTALL)
    problem, location = parts.groups("") if parts else (str(error), "")
    setting: Setting = tuple(name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", location))
    names = [part for part in setting if isinstance(part, str)]
    if isinstance(cause, SettingError):
        # A table knows its key at fault, and msgspec knows which table it is.
        return StartupError(str(cause), setting + cause.setting[len(names) :])
    table = ".".join(names)
    value = functools.reduce(operator.getitem, setting, document)  # type: ignore[arg-type]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        setting += (unknown[1],)
        problem = f"unknown key; {suggest_key(unknown[1], value.get(unknown[1]), table, kind)}"
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        setting += (missing[1],)
        problem = f"missing; each {table} table needs it" if table else "missing; the file needs it"
        if "export" in (table, missing[1]):
            problem = 'missing; each directory needs an [[export]] table with path = "/directory"'
    elif wrong := re.fullmatch(r"Expected `(.*)`, got `(\w+)`", problem):
        expected = [name for name in wrong[1].split(" | ") if name != "null"]
        problem = _explain_type(table, isinstance(setting[-1], int), expected, wrong[2], value, kind)
    return StartupError(f"{_spell(setting)}: {problem}", setting)


def _explain_type(key: str, is_entry: bool, expected: list[str], found: str, value: object, root: type) -> str:
    if key == "export":
        return 'write [[export]], in double brackets, above each path = "/directory"'
    name = key.rpartition(".")[2]
    wanted = " or ".join(_TYPE_WORDS.get(kind, f"a {kind}") for kind in expected if kind != "float")
    problem = f"expected {wanted}, not {_TYPE_WORDS.get(found, f'a {found}')}"
    if key in keys_by_table(root):
        header = f"[[{key}]], in double brackets," if is_entry or "array" in expected else f"[{key}]"
        return f"{problem}; write {header} on a line of its own, with its keys below"
    fix = _fix_for_key(name, found) or _fix_for_type(name, expected, found, value)
    return f"{problem}; {fix}" if fix else problem


def _fix_for_key(name: str, found: str) -> str | None:
    if name in ("user", "group", "client", "export") and found == "array":
        return "give each a [[limit]] table of its own"
    if name == "deny" and found == "array":
        return "list the clients in networks, and write deny = true"
    if name == "audit":
        return 'write "off", "changes" or "all"'
    if name.startswith("anonymous_") and found == "str":
        return "give the number that `id` prints, without quotes"
    if name in _SIZES and found != "array":
        return 'give it with a unit and in quotes, as in "1.5GiB"'
    return None


def _fix_for_type(name: str, expected: list[str], found: str, value: object) -> str | None:
    if "array" in expected:
        return f'write {name} = ["..."], even for one entry'
    if "bool" in expected:
        return "write true or false, without quotes"
    if found == "array":
        return "give one value, without brackets"
    if "float" in expected:
        return 'give seconds, or a time such as "2m"'
    if found == "str":
        # Dropping the k of "10k" would change the amount, and so would rounding 10.000.
        return "write it without quotes" if str(value).isdigit() else "write it out in digits, as in 10000 for 10k"
    if found == "float" and "int" in expected:
        return "write it out in digits, with no point"
    return "put it in quotes" if "str" in expected and found != "object" else None
