"""`fusionpy cluster`."""

import os
from pathlib import Path

import click

from fusionpy.cli.paths import absolute
from fusionpy.errors import printable


@click.group(no_args_is_help=False)
def cluster() -> None:
    """Set up several hosts that take over each other's volumes."""


@cluster.command()
@click.argument("description")
@click.argument("directory")
def write(description: str, directory: str) -> None:
    """Write the files of Corosync, Pacemaker, DRBD and each volume into DIRECTORY.

    DESCRIPTION is a TOML file of the hosts and volumes. This touches no disk or service, and overwrites no file.
    """
    # A server's start is part of a failover's pause, and should not pay for these imports.
    from fusionpy.cluster import files

    texts = files.render(Path(description))
    files.write(texts, Path(absolute("DIRECTORY", directory)))
    for name in texts:
        click.echo(os.fsencode(printable(Path(directory, name))))
