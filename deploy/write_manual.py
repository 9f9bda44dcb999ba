"""Writes a manual page for each command of the installed fusionpy, into the directory that is its argument."""

import inspect
import re
import sys

import click
from click_man.core import write_man_pages

from fusionpy import __version__
from fusionpy.cli import command


def _escaped(text: str) -> str:
    """click-man passes text on as roff, which would drop a line that begins with a dot and bend quotes."""
    text = inspect.cleandoc(text).replace("\b\n", "").replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", text.replace("`", r"\(ga"), flags=re.MULTILINE)


def _prepare(each: click.Command) -> None:
    # Or else it is cut at 45 characters.
    each.short_help = _escaped(each.get_short_help_str(sys.maxsize))
    each.help = _escaped(each.help or "")
    for option in each.params:
        if isinstance(option, click.Option) and option.help:
            option.help = _escaped(option.help)
    if isinstance(each, click.Group):
        each.commands = {name: inner for name, inner in sorted(each.commands.items()) if not inner.hidden}
        for inner in each.commands.values():
            _prepare(inner)


if __name__ == "__main__":
    _prepare(command)
    write_man_pages("fusionpy", command, version=__version__, target_dir=sys.argv[1])
