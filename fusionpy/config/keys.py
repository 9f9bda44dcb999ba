"""Says what to write in place of a key that is not known. Spelling alone would often point to the opposite."""

import difflib
import json
import re
import typing
from collections.abc import Iterator

import msgspec

from fusionpy.config.server import Config
from fusionpy.config.units import Seconds

_ON = (True, "true", "yes", "on")
_OFF = (False, "false", "no", "off")
_NEGATIONS = ("no", "not", "non", "un", "in", "dont", "disable", "without")
_CLOSE = 0.8

# The words of exports(5), and some of Samba and Ganesha. Each of these sets a flag: the key, and its value.
_FLAGS = {
    word: meaning
    for meaning, words in {
        ("read_only", True): "ro",
        ("read_only", False): "rw read_write write writable writeable",
        ("root_squash", False): "no_root_squash",
        ("all_squash", False): "no_all_squash",
        ("privileged_port", True): "secure",
        ("privileged_port", False): "insecure",
        ("cross_mounts", True): "crossmnt",
        ("cross_mounts", False): "nocrossmnt",
    }.items()
    for word in words.split()
}
_RENAMED = {
    "anonuid": "anonymous_uid",
    "anongid": "anonymous_gid",
    "mountpoint": "mount_point",
    "mp": "mount_point",
    "sec": "security",
    "sectype": "security",
}
_ADVICE = {
    word: advice
    for advice, words in {
        "remove it: clients choose when to sync, and what the server calls stable is always on disk": "sync async",
        "remove it: the server has no such choice": "wdelay no_wdelay subtree_check no_subtree_check secure_locks"
        " insecure_locks auth_nlm no_auth_nlm acl no_acl nordirplus pnfs no_pnfs security_label replicas",
        "remove it: clients pass into a nested export by themselves, and cross_mounts = true in the outer export"
        " serves the other mounts inside it": "nohide hide",
        'for fsid=0 write pseudo_path = "/" in the export; any other fsid is not needed': "fsid",
        "write a [[referral]] table, with path and address": "refer",
        "write root_squash = false to squash nobody, or all_squash = true to squash everybody": "squash no_squash",
        "write read_only = true or false": "access access_type",
        "each option is a key of its own; `fusionpy config import` converts an exports file": "options",
    }.items()
    for word in words.split()
}
_WORDS_FOR_CLIENTS = ("allow", "clients", "host", "hosts", "network", "networks")


def _tables(table: str = "", kind: object = Config) -> Iterator[tuple[str, dict[str, object]]]:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        types = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        yield table, types
        for key, member in types.items():
            yield from _tables(f"{table}.{key}".lstrip("."), member)
    for member in typing.get_args(kind):
        yield from _tables(table, member)


def keys_by_table(root: type = Config) -> dict[str, dict[str, object]]:
    """With their types. The top of the file is the table ""."""
    return dict(_tables("", root))


def suggest_key(key: str, value: object, table: str, root: type = Config) -> str:
    tables = keys_by_table(root)
    known = tables[table]
    if advice := _about_clients(key.lower(), value, table):
        return advice
    # In TOML a key belongs to the last table header above it, which often surprises.
    if key in tables[""]:
        return "move it to the top of the file, above the first table"
    if homes := [name for name in tables if key in tables[name]]:
        return f"move it into the {' or '.join([name for name in homes if '.' not in name] or homes)} table"

    typed = _letters(key)
    words = {_letters(word): word for word in (*_FLAGS, *_RENAMED, *_ADVICE, *known)}
    if typed not in words and (flag := _negated_flag(typed, known)):
        return _set_flag(*flag, value, known)
    # Elsewhere only the very word is likely to be an export's option.
    is_export = table.startswith("export")
    candidates = words if is_export or typed in words else [_letters(name) for name in known]
    if close := difflib.get_close_matches(typed, candidates, n=1):
        word = words[close[0]]
        if word not in known:
            return ("" if close[0] == typed else f"if that is {word}, ") + _translate(word, value, known)
        if known[word] in (Seconds, Seconds | None) and re.search("min|hour|day|ms$", typed):
            return f'did you mean {word}? It takes seconds, or a time such as "2m"'
        return f"did you mean {word}?"
    return f"the keys here are {', '.join(known)}"


def _letters(word: str) -> str:
    return re.sub(r"[\s_-]", "", word[:100].lower())


def _negated_flag(typed: str, known: dict[str, object]) -> tuple[str, bool] | None:
    """For a word such as no_cache: the flag, and the value that the word stands for."""
    own = {name: (name, True) for name, kind in known.items() if kind in (bool, bool | None)}
    flags = {_letters(word): meaning for word, meaning in (_FLAGS | own).items()}

    def likeness(text: str, word: str) -> float:
        return difflib.SequenceMatcher(None, text, word).ratio()

    rests = [typed.removeprefix(negation) for negation in _NEGATIONS if typed.startswith(negation)]
    best, word = max(((likeness(rest, word), word) for rest in rests for word in flags), default=(0, ""))
    # A misspelt inherit_rules or no_root_squash is closer as a whole.
    if best < _CLOSE or any(likeness(typed, other) >= best for other in flags):
        return None
    return flags[word][0], not flags[word][1]


def _about_clients(key: str, value: object, table: str) -> str | None:
    if key == "deny" and table != "export.client":
        return 'write an [[export.client]] table below the export, with networks = ["..."] and deny = true'
    is_table = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
    if key not in _WORDS_FOR_CLIENTS or is_table:
        return None
    if table == "export":
        rule = 'write an [[export.client]] table below the export, with networks = ["..."]'
        return f"for all exports move it to the top of the file; for this one {rule}" if key == "allow" else rule
    return "did you mean networks?" if table == "export.client" else None


def _translate(word: str, value: object, known: dict[str, object]) -> str:
    if word in _ADVICE:
        return _ADVICE[word]
    if word in _FLAGS:
        return _set_flag(*_FLAGS[word], value, known)
    if _RENAMED[word] == "security" and isinstance(value, str):
        value = re.findall(r"\w+", value)
    return _set(_RENAMED[word], value, known)


def _set_flag(key: str, meaning: bool, value: object, known: dict[str, object]) -> str:
    # As in rw = ["ws1"], which is how Solaris has it.
    if value not in (*_ON, *_OFF):
        return f"write {key} = {json.dumps(meaning)}, in an [[export.client]] table if it is only for some clients"
    return _set(key, meaning == (value in _ON), known)


def _set(key: str, value: object, known: dict[str, object]) -> str:
    place = "" if key in known else " in the export table"
    return f"write {key} = {json.dumps(value, ensure_ascii=False, default=str)}{place}"
