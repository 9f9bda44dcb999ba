"""`fusionpy limit`: shows and changes the limits of the servers on this node."""

import json
import math
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import click

from fusionpy.cli.control import ask
from fusionpy.cli.node import Answer, ask_all, is_for_volumes, one_server_option, report, report_each, rows_of, tell_all
from fusionpy.config.limits import SCOPES, Limit
from fusionpy.config.units import seconds_in
from fusionpy.errors import printable

_MIB = 1 << 20
_WORDS_FOR_NONE = ("none", "never", "unlimited")
_LONGEST_SECONDS = 100 * 365 * 86400
# How a server says that a change is about an export or a limit that it does not have.
_NOT_ITS_OWN = ("is not an export;", "has no limit of its own;", "no command has changed")


def _subject_options(command: Callable[..., int]) -> Callable[..., int]:
    for name, metavar, text in (
        ("--export", "PATH", "All use of this export, or '*' for each export."),
        ("--client", "CIDR", "Each machine in this network, or '*' for each machine."),
        ("--group", "GROUP", "Each member of this group, given by name or gid."),
        ("--user", "USER", "This name or uid on all machines together, or '*' for each user."),
    ):
        command = click.option(name, metavar=metavar, help=text)(command)
    return command


def _read_count(context: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    try:
        return text if text is None or _is_none(text) else int(text)
    except ValueError:
        raise click.BadParameter(f"'{text}' is neither a whole number nor 'none'") from None


def _read_end(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    seconds = seconds_in(text)
    if not seconds or seconds > _LONGEST_SECONDS:
        raise click.BadParameter(f"'{text}' is not a length of time such as 90m, 2h or 14d")
    return datetime.fromtimestamp(math.ceil(time.time() + float(seconds)), UTC)


@click.group(no_args_is_help=False)
def limit() -> None:
    """Show or change the limits on bandwidth and operations."""


@limit.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@one_server_option
def list_(as_json: bool, state_dir: str | None) -> int:
    """Show the limits, where each comes from and when it ends."""
    answers = ask_all(state_dir, "limit.list", {}, ask=_ask_for_list)
    if not as_json:
        return report_each(state_dir, answers, _list_lines)
    has_volumes = is_for_volumes(state_dir, answers)
    return report(
        answers, False, lambda all_: [json.dumps(rows_of(all_, "limits") if has_volumes else all_[0]["limits"])]
    )


@limit.command("set")
@_subject_options
@click.option("--bandwidth", metavar="RATE", help="Bytes read and written, such as 200MiB/s, or 'none'.")
@click.option("--operations", metavar="N", callback=_read_count, help="Calls a second, or 'none'.")
@click.option("--for", "end", metavar="TIME", callback=_read_end, help="End it after this long, such as 2h or 14d.")
@click.option("--until", metavar="DATE", help="End it at this time, or when this date begins, or 'never'.")
@one_server_option
def set_(state_dir: str | None, end: datetime | None, **settings: Any) -> int:
    """Add or change one limit.

    A rate or an end that is not given stays as it is. With none of them, the subject is exempt from wider limits.
    The change outlasts a restart.
    """
    if end and settings["until"] is not None:
        raise click.UsageError("give --for or --until, not both")
    return _change(state_dir, "limit.set", _checked(settings | ({"until": end} if end else {})))


@limit.command()
@_subject_options
@one_server_option
def clear(state_dir: str | None, **subject: Any) -> int:
    """Remove one limit, even if it is from the settings file."""
    return _change(state_dir, "limit.clear", _checked(subject))


@limit.command()
@_subject_options
@click.option("--all", "is_for_all", is_flag=True, help="Every limit.")
@one_server_option
def reset(state_dir: str | None, is_for_all: bool, **subject: Any) -> int:
    """Undo set and clear, so that the settings file applies again."""
    if is_for_all and any(value is not None for value in subject.values()):
        raise click.UsageError("give --all or one subject, not both")
    return _change(state_dir, "limit.reset", {} if is_for_all else _checked(subject))


def _ask_for_list(state_dir: str, command: str, arguments: Mapping[str, object]) -> Answer:
    return {"limits": ask(state_dir, command, arguments), "unused": ask(state_dir, "limit.unused", {})}


def _list_lines(answer: Answer) -> list[str]:
    lines = [_describe(entry) for entry in answer["limits"]] or ["There are no limits."]
    for cause, tables in answer["unused"].items():
        lines += [f"{_subject(table)}: {_terms(table)} (from the file; not in force: {cause})" for table in tables]
    return lines


def _change(state_dir: str | None, command: str, arguments: dict[str, Any]) -> int:
    """Of a node's servers, it is enough if one has what the change is about."""
    answers = tell_all(state_dir, command, arguments)
    concerned = [answer for answer in answers if not any(words in (answer["error"] or "") for words in _NOT_ITS_OWN)]
    return report_each(
        state_dir, concerned or answers, lambda each: [_describe(each["result"])] if each["result"] else []
    )


def _is_none(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in _WORDS_FOR_NONE


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """Only what was given. None stands for a rate or an end that is to go."""
    if sum(settings[scope] is not None for scope in SCOPES) != 1:
        raise click.UsageError("give exactly one of --user, --group, --client and --export")
    given = {key: value for key, value in settings.items() if value is not None}
    checked = Limit(**{key: value for key, value in given.items() if key in SCOPES or not _is_none(value)})
    return {key: getattr(checked, key) for key in given}


def _subject(entry: dict[str, Any]) -> str:
    scope = next(scope for scope in SCOPES if entry[scope] is not None)
    return printable(f"{scope} {entry[scope]}")


def _terms(entry: dict[str, Any]) -> str:
    rates = [f"{entry['bandwidth'] / _MIB:.6g} MiB/s"] if entry["bandwidth"] else []
    rates += [f"{entry['operations']} operations/s"] if entry["operations"] else []
    each = " for each member" if entry["group"] is not None else ""
    end = f" until {datetime.fromisoformat(entry['until']).astimezone()}" if entry["until"] else ""
    return f"{', '.join(rates) or 'no limit'}{each}{end}"


def _describe(entry: dict[str, Any]) -> str:
    subject, stages = _subject(entry), []
    note = "" if entry["in_force"] else "; not in force: the name has not been found yet"
    while entry:
        stages.append(f"{_terms(entry)} ({'from the file' if entry['source'] == 'file' else 'set by command'}{note})")
        entry = entry["afterwards"]
    return f"{subject}: {', then '.join(stages)}"
