"""`fusionpy identity`."""

import click

from fusionpy.cli.control import ask, state_dir_option


@click.group(no_args_is_help=False)
def identity() -> None:
    """Manage what a running server knows of users and groups."""


@identity.command()
@state_dir_option
def flush(state_dir: str) -> None:
    """Forget all cached users and groups.

    SSSD and winbind have caches of their own; empty those first.
    """
    count = ask(state_dir, "identity.flush", {})["entries"]
    click.echo(f"Forgot {count} {'entry' if count == 1 else 'entries'}.")
