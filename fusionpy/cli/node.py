"""Asks every server on this node at once: that of the default state directory, and a cluster's volumes."""

import concurrent.futures
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from fusionpy.admin.view import as_text
from fusionpy.blocking import start_thread
from fusionpy.cli.control import NoServer, ask
from fusionpy.cli.paths import absolute
from fusionpy.config.server import DEFAULT_STATE_DIR
from fusionpy.errors import printable

# A cluster's resource agent links each volume's name to its state directory while it runs here.
VOLUMES = "/run/fusionpy/volumes"
# On top of the time that a command is meant to take.
_TIMEOUT_SECONDS = 10
# A change may wait for the name service and the disk.
_CHANGE_SECONDS = 50

# A server's result, after the keys `volume`, `state_dir` and `error`. With an error it has no others.
Answer = dict[str, Any]


one_server_option = click.option(
    "--state-dir",
    metavar="DIR",
    help=f"Ask only the server with this state directory, not that of {DEFAULT_STATE_DIR} and this node's volumes.",
)


def node_options(command: Callable[..., int]) -> Callable[..., int]:
    return one_server_option(click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command))


def volumes() -> dict[str, str]:
    """Their state directories, by name. It does not touch them, since they may hang."""
    try:
        names = sorted(os.listdir(VOLUMES))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise click.ClickException(f"cannot list {VOLUMES}: {error.strerror}; try sudo") from None
    found = {}
    for name in names:
        try:
            found[name] = os.path.normpath(os.path.join(VOLUMES, os.readlink(os.path.join(VOLUMES, name))))
        except OSError:
            continue  # It has just left this node, or is no link.
    return found


def ask_all(
    state_dir: str | None,
    command: str,
    arguments: Mapping[str, object],
    seconds: float = 0,
    ask: Callable[[str, str, Mapping[str, object]], Any] = ask,
    may_be_idle: bool = False,
) -> list[Answer]:
    """`seconds` is how long the command may take on a server that is well.

    There is at least one answer, unless the host `may_be_idle` and runs no server.
    """
    try:
        names = {directory: name for name, directory in volumes().items()}
    except click.ClickException:
        if state_dir is None:
            raise
        names = {}
    directories = [absolute("--state-dir", state_dir)] if state_dir is not None else [*names]
    is_default_optional = state_dir is None and (bool(names) or may_be_idle) and DEFAULT_STATE_DIR not in names
    if state_dir is None and DEFAULT_STATE_DIR not in names:
        directories.insert(0, DEFAULT_STATE_DIR)
    futures = [start_thread("ask", functools.partial(ask, each, command, arguments)) for each in directories]
    concurrent.futures.wait(futures, seconds + _TIMEOUT_SECONDS)
    answers = []
    for directory, future in zip(directories, futures, strict=True):
        answer: Answer = {"volume": as_text(names[directory]) if directory in names else None}
        answer |= {"state_dir": as_text(directory), "error": None}
        try:
            answer |= future.result(0)
        except TimeoutError:
            answer["error"] = printable(f"the server on {directory} did not answer in time; see its log")
        except click.ClickException as error:
            if isinstance(error, NoServer) and is_default_optional and directory == DEFAULT_STATE_DIR:
                continue
            answer["error"] = printable(error.message)
        answers.append(answer)
    return answers


def tell_all(state_dir: str | None, command: str, arguments: Mapping[str, object]) -> list[Answer]:
    """For a command whose result may be of any type. That is each answer's `result`."""
    return ask_all(state_dir, command, arguments, _CHANGE_SECONDS, lambda *question: {"result": ask(*question)})


def is_for_volumes(state_dir: str | None, answers: Sequence[Answer]) -> bool:
    """Otherwise there is one answer, and whoever asked knows whose it is."""
    return state_dir is None and any(answer["volume"] for answer in answers)


def report_each(state_dir: str | None, answers: Sequence[Answer], lines_of: Callable[[Answer], list[str]]) -> int:
    """As `report`, with each line after its volume's name."""

    def prefix(answer: Answer) -> str:
        return f"Volume {answer['volume']}: " if is_for_volumes(state_dir, [answer]) else ""

    return report(
        answers, False, lambda answered: [prefix(each) + line for each in answered for line in lines_of(each)]
    )


def report(
    answers: Sequence[Answer], as_json: bool, lines_of: Callable[[list[Answer]], list[str]], **summary: object
) -> int:
    """Print the answers, and each failure on standard error. Return the exit status."""
    answered = [answer for answer in answers if not answer["error"]]
    if as_json:
        click.echo(json.dumps({**summary, "servers": answers}))
    elif answered and (lines := lines_of(answered)):
        click.echo("\n".join(lines).encode())
    for line in failures(answers):
        warn(line)
    return int(len(answered) < len(answers))


def failures(answers: Sequence[Answer]) -> list[str]:
    return [
        f"volume {answer['volume']}: {answer['error']}" if answer["volume"] else answer["error"]
        for answer in answers
        if answer["error"]
    ]


def warn(line: str) -> None:
    click.echo(f"fusionpy: {line}".encode(), err=True)


def rows_of(answers: Sequence[Answer], key: str) -> list[dict[str, Any]]:
    """Of all the servers, each with its `volume`."""
    return [row | {"volume": answer["volume"]} for answer in answers for row in answer.get(key, ())]
