"""`fusionpy identity`."""

import click

from fusionpy.cli.node import Answer, one_server_option, report_each, tell_all


@click.group(no_args_is_help=False)
def identity() -> None:
    """Manage what a running server knows of users and groups."""


@identity.command()
@one_server_option
def flush(state_dir: str | None) -> int:
    """Forget all cached users and groups.

    SSSD and winbind have caches of their own; empty those first.
    """

    def lines_of(answer: Answer) -> list[str]:
        count = answer["result"]["entries"]
        return [f"Forgot {count} {'entry' if count == 1 else 'entries'}."]

    return report_each(state_dir, tell_all(state_dir, "identity.flush", {}), lines_of)
