"""Paths given on the command line."""

import os

import click

from fusionpy.errors import StartupError


def absolute(name: str, path: str) -> str:
    # An unset shell variable must not come to mean the working directory.
    if not path:
        raise click.UsageError(f"{name} is empty; give a path")
    try:
        return os.path.abspath(path)
    except FileNotFoundError:
        raise StartupError(f"the working directory is gone; give {path} as an absolute path") from None
