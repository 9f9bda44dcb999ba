"""`fusionpy state`."""

from pathlib import Path

import click

from fusionpy.cli.paths import absolute
from fusionpy.state import moving


@click.group(no_args_is_help=False)
def state() -> None:
    """Look after a stopped server's state directory."""


@state.command()
@click.argument("old")
@click.argument("new")
def move(old: str, new: str) -> None:
    """Move the state directory OLD to NEW, on any disk, so that clients keep their locks.

    Stop the server first, and start it with NEW as its state_dir. OLD is left as a backup, which you may remove.
    """
    if moving.move(Path(absolute("OLD", old)), Path(absolute("NEW", new))):
        click.echo("Moved. Clients keep their mounts, open files and locks.")
    else:
        click.echo("Moved. It was a restored copy, so clients keep their mounts and open files, but not their locks.")
