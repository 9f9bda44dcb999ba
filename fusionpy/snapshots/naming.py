"""Snapshots' names. Each is one entry of `.snapshot`, and safe to type in a shell."""

import itertools
import re
import time
from collections.abc import Container

# For the commands, the newest one that no restore has taken.
LATEST = "latest"
BEFORE_RESTORE = "before-restore-"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")


def fault_in(name: str) -> str | None:
    if name == LATEST:
        return f"'{LATEST}' stands for the newest snapshot; choose another name"
    if name.startswith(BEFORE_RESTORE):
        return f"names that begin with '{BEFORE_RESTORE}' are for 'restore --overwrite'; choose another"
    if not _NAME.fullmatch(name):
        return "a name is up to 64 letters, digits and . _ + -, and begins with a letter or a digit"
    return None


def name_for(moment: float, taken: Container[str], prefix: str = "") -> str:
    """In local time, so that names sort by age."""
    name = prefix + time.strftime("%Y-%m-%d_%H%M", time.localtime(moment))
    names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in taken)
