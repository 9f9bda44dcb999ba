"""The marked blocks of a Markdown page."""

import re
from collections.abc import Mapping

END = "<!-- /bench -->"
_START = re.compile(r"^<!-- bench: *([\w-]+) -->$", re.MULTILINE)
# A block cannot hold another's start, so a forgotten end never costs the text that follows.
_BLOCK = re.compile(rf"{_START.pattern}(?:(?!<!-- bench:).)*?{END}", re.MULTILINE | re.DOTALL)


def block(name: str, text: str) -> str:
    return f"<!-- bench: {name} -->\n\n{text}\n\n{END}"


def block_names(page: str) -> list[str]:
    for start in _START.finditer(page):
        if not _BLOCK.match(page, start.start()):
            raise ValueError(f"the block {start[1]} has no {END}")
    return _START.findall(page)


def rewrite(page: str, texts: Mapping[str, str]) -> str:
    """Blocks without a new text stay as they are."""
    return _BLOCK.sub(lambda found: block(found[1], texts[found[1]]) if found[1] in texts else found[0], page)
