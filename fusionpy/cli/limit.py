"""`fusionpy limit`: shows and changes the limits of a running server."""

import json
from collections.abc import Callable
from typing import Any

import click
import msgspec

from fusionpy.cli.control import ask, state_dir_option
from fusionpy.config.limits import SCOPES, Limit
from fusionpy.errors import printable

_MIB = 1 << 20


def _subject_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, metavar, text in (
        ("--export", "PATH", "All use of this export, or '*' for each export."),
        ("--client", "CIDR", "Each machine in this network, or '*' for each machine."),
        ("--user", "USER", "This name or uid on all machines together, or '*' for each user."),
    ):
        command = click.option(name, metavar=metavar, help=text)(command)
    return command


@click.group(no_args_is_help=False)
def limit() -> None:
    """Show or change the limits on bandwidth and operations."""


@limit.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@state_dir_option
def list_(as_json: bool, state_dir: str) -> None:
    """Show the limits in force."""
    limits = ask(state_dir, "limit.list", {})
    click.echo(json.dumps(limits) if as_json else "\n".join(map(_describe, limits)) or "There are no limits.")


@limit.command("set")
@_subject_options
@click.option("--bandwidth", metavar="RATE", help="Bytes read and written, such as 200MiB/s.")
@click.option("--operations", metavar="N", type=int, help="Calls a second.")
@state_dir_option
def set_(state_dir: str, **settings: Any) -> None:
    """Add or replace one limit. With neither rate, exempt its subject from a wider limit."""
    entry = ask(state_dir, "limit.set", _checked(settings))
    click.echo(f"{_describe(entry)}\nThis lasts until the server stops; to keep it, add a [[limit]] table.")


@limit.command()
@_subject_options
@state_dir_option
def clear(state_dir: str, **subject: Any) -> None:
    """Remove one limit."""
    ask(state_dir, "limit.clear", _checked(subject))


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    if sum(settings[scope] is not None for scope in SCOPES) != 1:
        raise click.UsageError("give exactly one of --user, --client and --export")
    return msgspec.structs.asdict(Limit(**settings))


def _describe(entry: dict[str, Any]) -> str:
    scope = next(scope for scope in SCOPES if entry[scope] is not None)
    rates = [f"{entry['bandwidth'] / _MIB:.6g} MiB/s"] if entry["bandwidth"] else []
    rates += [f"{entry['operations']} operations/s"] if entry["operations"] else []
    note = "" if entry["in_force"] else " (not in force: the user has not been found yet)"
    return printable(f"{scope} {entry[scope]}: {', '.join(rates) or 'no limit'}{note}")
