"""`fusionpy home`: adds, lists and retires home directories. It needs no running server."""

import contextlib
import datetime
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import click
import msgspec

from fusionpy.cli import node
from fusionpy.cli.paths import absolute
from fusionpy.cli.quota import working_in
from fusionpy.cli.quota_report import figures
from fusionpy.cli.tables import Columns, counted, size_text, table
from fusionpy.config import Config, Export, load_config
from fusionpy.doctor.servers import INSTALLED_FILE
from fusionpy.errors import printable
from fusionpy.exports.homes.administration import Administration, Home, Obstacle, Step
from fusionpy.exports.homes.making import check_home_quota, check_skeleton
from fusionpy.exports.homes.people import Finder, Person
from fusionpy.exports.homes.roster import RosterError, read_roster
from fusionpy.identity.accounts import IdentityError
from fusionpy.quota.quotas import Quota
from fusionpy.server.preflight import check_capabilities
from fusionpy.vfs.layout import is_awaited

_OPTIONS = (
    click.argument("users", metavar="[USER]...", nargs=-1),
    click.option("--group", "groups", metavar="GROUP", multiple=True, help="The members of this group."),
    click.option("--roster", type=click.File("rb"), help="The users in this CSV or TSV file, or - for the input."),
    click.option("--column", metavar="NAME", help="The heading or number of the roster's logins or addresses."),
    click.option("--domain", "domains", metavar="DOMAIN", multiple=True, help="Its addresses begin with the login."),
    click.option("--export", metavar="PATH", help="The export, if several have homes."),
    click.option(
        "--config", metavar="FILE", help=f"The settings.  [default: those of this node's volumes, or {INSTALLED_FILE}]"
    ),
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
_COLUMNS: Columns = {
    "USER": lambda row: printable(row["name"]),
    ">UID": lambda row: row["uid"],
    "STATE": lambda row: f"{row['state']} {(row['retired_at'] or '')[:10]}".strip(),
    ">USED": lambda row: size_text(row["used_bytes"]),
    ">LIMIT": lambda row: size_text(row["max_bytes"]),
    ">FILES": lambda row: row["used_files"],
    "PATH": lambda row: row["path"] and printable(row["path"]),
}


@dataclass(frozen=True)
class _Selection:
    users: tuple[str, ...]
    groups: tuple[str, ...]
    roster: BinaryIO | None
    column: str | None
    domains: tuple[str, ...]
    export: str | None
    config: str | None

    def __post_init__(self) -> None:
        if self.roster is None and (self.column is not None or self.domains):
            raise click.UsageError("--column and --domain need --roster")

    @property
    def names_somebody(self) -> bool:
        return bool(self.users or self.groups or self.roster)


def _selecting(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.group(no_args_is_help=False)
def home() -> None:
    """Add, list and retire home directories."""


@home.command()
@_selecting
@_dry_run_option
def add(dry_run: bool, **options: Any) -> None:
    """Make the homes of users, a group or a roster, or bring them back from the archive."""
    _change(_Selection(**options), Administration.plan_adding, dry_run, needs_accounts=True)


@home.command()
@_selecting
@_dry_run_option
def retire(dry_run: bool, **options: Any) -> None:
    """Move the homes of users, a group or a roster into the export's archive. Nothing is deleted."""
    _change(_Selection(**options), Administration.plan_retiring, dry_run, needs_accounts=False)


@home.command("list")
@_selecting
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_(as_json: bool, **options: Any) -> None:
    """Show all homes, or those of users, a group or a roster, with their use and limits."""
    selection = _Selection(**options)
    with _administering(_export_of(selection)) as (administration, _):
        people = _find(selection, administration.has_home)
        homes = [each for each in administration.homes() if each.name in people or not selection.names_somebody]
    for name in people.keys() - {each.name for each in homes}:
        homes.append(Home(name, account.uid if (account := people[name].account) else None, "none"))
    rows = [_row(each) for each in sorted(homes, key=lambda each: (each.name, each.state))]
    _say(json.dumps({"homes": rows}, indent=2) if as_json else "\n".join(table(_COLUMNS, rows)))


def _change(
    selection: _Selection, plan: Callable[[Administration, Person], Step], dry_run: bool, needs_accounts: bool
) -> None:
    if not selection.names_somebody:
        raise click.UsageError("give users, --group or --roster")
    export = _export_of(selection)
    with _administering(export) as (administration, root):
        check_skeleton(export)
        check_home_quota(export, root)
        if not dry_run:
            administration.take_turn()
        people = _find(selection, lambda name: not needs_accounts and administration.has_home(name))
        steps, obstacles = {}, []
        for name, person in people.items():
            try:
                steps[name] = plan(administration, person)
            except Obstacle as obstacle:
                obstacles.append(f"'{name}': {obstacle}")
        if obstacles:
            raise click.ClickException(f"nothing was changed. {'. '.join(obstacles)}")
        for name, step in steps.items():
            if not dry_run:
                _run(name, step)
            _say(printable(f"{name}: {step.planned if dry_run else step.done}"))
    _say(f"{counted(len(steps), 'user')}{'; nothing was changed' if dry_run else ''}")


def _run(name: str, step: Step) -> None:
    try:
        step.run()
    except OSError as error:
        raise click.ClickException(
            f"stopped at '{name}': {error.strerror or error}; put that right and run the command again"
        ) from None


def _export_of(selection: _Selection) -> Export:
    source, configs = _settings(selection.config)
    exports = [export for config in configs for export in config.exports if export.homes]
    if not exports:
        raise click.ClickException(f"no export in {source} has homes = true; add that, or give --config")
    paths = ", ".join(export.path for export in exports)
    if selection.export is not None:
        exports = [export for export in exports if export.path == absolute("--export", selection.export)]
    if len(exports) != 1:
        raise click.UsageError(f"give --export with one of the exports that have homes: {paths}")
    if any(is_awaited(exports[0], config) for config in configs if exports[0] in config.exports):
        raise click.ClickException(f"the volume of {exports[0].path} is not mounted; mount it")
    return exports[0]


def _settings(file: str | None) -> tuple[str, list[Config]]:
    """After where they are from."""
    if file is not None or not node.volumes():
        path = Path(INSTALLED_FILE if file is None else file)
        return str(path), [load_config(path)]
    answers = node.tell_all(None, "access.settings", {})
    if failures := node.failures(answers):
        raise click.ClickException(failures[0])
    return "this node's volumes", [msgspec.convert(answer["result"], Config) for answer in answers]


@contextlib.contextmanager
def _administering(export: Export) -> Iterator[tuple[Administration, int]]:
    check_capabilities()
    try:
        with working_in(export.path) as root:
            yield Administration(export, root), root
    except IdentityError as error:
        raise click.ClickException(f"{error}; nothing was changed") from None


def _find(selection: _Selection, has_left_a_home: Callable[[str], bool]) -> dict[str, Person]:
    finder = Finder(has_left_a_home)
    for user in selection.users:
        finder.add_user(user)
    for group in selection.groups:
        finder.add_group(group)
    if selection.roster is not None:
        domains = {domain.lower().removeprefix("@") for domain in selection.domains}
        try:
            finder.add_roster(read_roster(selection.roster, selection.column), domains)
        except RosterError as error:
            raise click.ClickException(f"{selection.roster.name}: {error}") from None
    if finder.unknown:
        raise click.ClickException(
            f"nothing was changed, because of {counted(len(finder.unknown), 'unknown user')}:"
            f" {', '.join(finder.unknown)}; correct the names, or make the accounts"
        )
    return finder.people


def _row(home: Home) -> dict[str, object]:
    quota = figures(home.quota) if home.quota else dict.fromkeys(figures(Quota(0)))
    retired_at = home.retired_at and datetime.datetime.fromtimestamp(home.retired_at).astimezone().isoformat()
    return {
        "name": home.name,
        "uid": home.uid,
        "state": home.state,
        "path": home.path,
        **quota,
        "retired_at": retired_at,
    }


def _say(text: str) -> None:
    # As bytes, so that names are exact in any locale.
    click.echo(os.fsencode(text))
