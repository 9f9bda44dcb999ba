"""`fusionpy snapshot`."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

import click

from fusionpy.cli import node
from fusionpy.cli.paths import absolute
from fusionpy.cli.quota_report import format_size
from fusionpy.cli.tables import Columns, counted, table
from fusionpy.errors import printable
from fusionpy.snapshots import creating, jobs, naming
from fusionpy.snapshots.pacing import Pacer, behind_clients
from fusionpy.snapshots.restoring import Outcome, Restorer
from fusionpy.snapshots.store import Snapshot, SnapshotError, Store
from fusionpy.vfs import walking

# The server waits this long for write delegations.
_RECALL_SECONDS = 10
_PROGRESS_SECONDS = 0.2
# Where standard error is no terminal.
_LOGGED_PROGRESS_SECONDS = 30

_COLUMNS: Columns = {
    "NAME": lambda row: row["name"],
    "TAKEN": lambda row: row["time"][:19].replace("T", " "),
    "BY": lambda row: "schedule" if row["scheduled"] else "command",
    ">FILES": lambda row: f"{row['files']:,}",
    ">SIZE": lambda row: format_size(row["size_bytes"]),
    ">CHANGED": lambda row: f"{row['changed_files']:,}",
}

_export_argument = click.argument("export")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_state_dir_option = click.option("--state-dir", metavar="DIR", help="The server's, if it is not among this node's.")


@click.group(no_args_is_help=False)
def snapshot() -> None:
    """Take, list, restore and delete an export's snapshots.

    EXPORT is the export's directory on the server. Users find the snapshots in .snapshot, in any directory.
    """


@snapshot.command()
@_export_argument
@click.option("--name", help="By default the date and time.")
@_state_dir_option
@_json_option
def create(export: str, name: str | None, state_dir: str | None, as_json: bool) -> None:
    """Take a snapshot now. It stays until it is deleted, or the volume is full."""
    if name is not None and (fault := naming.fault_in(name)):
        raise click.BadParameter(fault, param_hint="--name")
    with _opened(export, "take a snapshot of") as root:
        taken = _take(root, export, state_dir, lambda taken: name)
    summary = f"took {taken.name}: {counted(taken.files, 'file')}, {taken.changed_files:,} of them new or changed"
    click.echo(json.dumps(_row_of(taken)) if as_json else summary)


@snapshot.command("list")
@_export_argument
@_json_option
def list_snapshots(export: str, as_json: bool) -> None:
    """Show the snapshots, the oldest first."""
    with _opened(export, "list the snapshots of") as root, _store_of(root) as store:
        rows = [_row_of(each) for each in (store.snapshots() if store else ())]
    if as_json:
        click.echo(json.dumps(rows))
    else:
        click.echo("\n".join(table(_COLUMNS, rows)) if rows else f"{printable(export)} has no snapshots")


@snapshot.command()
@_export_argument
@click.argument("name")
@click.argument("path", default=".")
@click.option("--overwrite", is_flag=True, help="Also replace the files that differ, after taking a snapshot of them.")
@click.option("--to", "destination", metavar="NEW", help="Copy it to this new path, on any volume, instead.")
@click.option("--link-dest", metavar="DIR", help="With --to: link the files that this earlier copy has alike.")
@_state_dir_option
def restore(
    export: str,
    name: str,
    path: str,
    overwrite: bool,
    destination: str | None,
    link_dest: str | None,
    state_dir: str | None,
) -> int:
    """Put back what is missing under PATH, or in the whole export. It removes nothing.

    NAME may be "latest". The exit status is 3 if files that differ were left as they are.
    """
    if link_dest is not None and destination is None:
        raise click.UsageError("--link-dest needs --to")
    if overwrite and destination is not None:
        raise click.UsageError("--to makes a new copy, so there is nothing to --overwrite")
    inside = _path_inside(export, path)
    with _opened(export, "restore from") as root, _store_of(root) as found, _progress("restored") as show:
        store, [chosen] = _choose(found, [name])
        with store.reading(chosen):
            restorer = Restorer(store, chosen, lambda outcome: show(outcome.files, outcome.size))
            restorer.way_to(inside)
            if destination is not None:
                _copy(restorer, inside, absolute("--to", destination), link_dest)
            elif overwrite:
                with store.reading(saved := _save_present_state(root, export, state_dir)):
                    restorer.put_back(root, inside, saved)
            else:
                restorer.put_back(root, inside)
    return _report_restored(restorer.outcome, chosen, overwrite)


@snapshot.command()
@_export_argument
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def delete(export: str, names: tuple[str, ...]) -> None:
    """Delete snapshots, and free what no other one has."""
    with _opened(export, "delete snapshots of") as root, _store_of(root) as found:
        store, _ = _choose(found, names)
        with _changing(store), _progress("freed") as show:
            chosen = _choose(store, names)[1]
            in_use = [each.name for each in chosen if not store.withdraw(each)]
            freed = iter(range(1, sys.maxsize))
            store.sweep(lambda: show(next(freed), None))
        if in_use:
            raise SnapshotError(f"a restore is reading {', '.join(in_use)}; try again when it is done")
    click.echo(f"deleted {', '.join(each.name for each in chosen)}")


@contextlib.contextmanager
def _opened(export: str, task: str) -> Iterator[int]:
    try:
        with behind_clients(), walking.closing(walking.open_directory(absolute("EXPORT", export))) as root:
            yield root
    except walking.UntrustedLinkError as error:
        raise click.ClickException(
            f"{error.path} is a symbolic link of uid {error.owner}; give the real path"
        ) from None
    except (OSError, SnapshotError) as error:
        raise click.ClickException(f"cannot {task} {export}: {jobs.explain(error)}") from None


def _store_of(root: int) -> contextlib.AbstractContextManager[Store | None]:
    return contextlib.closing(store) if (store := Store.open(root)) else contextlib.nullcontext()


@contextlib.contextmanager
def _changing(store: Store) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(store.changing(wait=False))
        except BlockingIOError:
            node.warn("waiting for another snapshot of this export to be taken or deleted")
            held.enter_context(store.changing())
        yield


def _choose(store: Store | None, names: tuple[str, ...] | list[str]) -> tuple[Store, list[Snapshot]]:
    if store is None or not (snapshots := store.snapshots()):
        raise SnapshotError("it has no snapshots; give the export's own directory")
    by_name = {each.name: each for each in snapshots}
    # Or running a restore again would undo it.
    if ordinary := [each for each in snapshots if not each.name.startswith(naming.BEFORE_RESTORE)]:
        by_name[naming.LATEST] = ordinary[-1]
    if unknown := [name for name in names if name not in by_name]:
        raise SnapshotError(f"it has no snapshot named {unknown[0]}; 'fusionpy snapshot list' shows them")
    return store, list(dict.fromkeys(by_name[name] for name in names))


def _take(root: int, export: str, state_dir: str | None, name_given: Callable[[set[str]], str | None]) -> Snapshot:
    """`name_given` is told the names that are taken."""
    creating.check_volume(root)
    _ask_server(root, export, state_dir, recall=False)
    with contextlib.closing(Store.make(root)) as store, _changing(store), _progress("walked") as show:
        answer = _ask_server(root, export, state_dir, recall=True)
        name = name_given({each.name for each in store.snapshots()})
        taken, warnings = creating.create(
            store,
            root,
            set(answer["leave_out"]),
            Pacer(answer["pid"]),
            name,
            report=lambda totals: show(totals.files, totals.size),
        )
    for path in answer["ends_at"]:
        node.warn(f"{path} is another export or a mount, and is not in this snapshot")
    for warning in warnings:
        node.warn(printable(warning))
    return taken


def _ask_server(root: int, export: str, state_dir: str | None, recall: bool) -> dict[str, Any]:
    """Only it knows where the export ends, and can recall delegations."""
    status = os.fstat(root)
    arguments = {"device": status.st_dev, "inode": status.st_ino, "recall": recall}
    answers = node.ask_all(state_dir, "snapshot.prepare", arguments, _RECALL_SECONDS)
    if serving := [answer for answer in answers if answer.get("is_served")]:
        return serving[0]
    if failures := node.failures(answers):
        raise SnapshotError(failures[0])
    paths = ", ".join(path for answer in answers for path in answer["exports"])
    raise SnapshotError(f"it is no export; give one of {paths}")


def _save_present_state(root: int, export: str, state_dir: str | None) -> Snapshot:
    saved = _take(root, export, state_dir, lambda taken: naming.name_for(time.time(), taken, naming.BEFORE_RESTORE))
    click.echo(f"took {saved.name}, which has the files as they were")
    return saved


def _path_inside(export: str, path: str) -> PurePosixPath:
    top = absolute("EXPORT", export)
    whole = PurePosixPath(absolute("PATH", path and os.path.join(top, path)))
    if not whole.is_relative_to(top):
        raise click.UsageError(f"{path} is not inside {export}")
    return whole.relative_to(top)


def _copy(restorer: Restorer, path: PurePosixPath, destination: str, link_dest: str | None) -> None:
    if os.path.lexists(destination):
        raise SnapshotError(f"{destination} exists; give --to a new path")
    with contextlib.ExitStack() as opened:
        try:
            parent = opened.enter_context(walking.closing(walking.open_directory(os.path.dirname(destination))))
        except FileNotFoundError:
            raise SnapshotError(f"there is no directory {os.path.dirname(destination)}; make it") from None
        earlier = None if link_dest is None else _open_earlier_copy(absolute("--link-dest", link_dest), parent, opened)
        restorer.copy(path, parent, os.fsencode(os.path.basename(destination)), earlier)


def _open_earlier_copy(path: str, parent: int, opened: contextlib.ExitStack) -> int | None:
    try:
        earlier = opened.enter_context(walking.closing(walking.open_directory(path)))
    except FileNotFoundError:
        node.warn(f"there is no {printable(path)} yet, so every file is copied")
        return None
    if os.fstat(earlier).st_dev != os.fstat(parent).st_dev:
        raise SnapshotError("--link-dest must be on the volume of --to")
    return earlier


def _report_restored(outcome: Outcome, restored: Snapshot, overwrite: bool) -> int:
    click.echo(f"restored {counted(outcome.files, 'file')}, {format_size(outcome.size)}, from {restored.name}")
    for path in outcome.left:
        node.warn(f"{printable(str(path))} differs, and was left as it is")
    if outcome.left_count:
        remedy = (
            "move them away, or give --to" if overwrite else "--overwrite replaces files, and --to copies elsewhere"
        )
        node.warn(f"{outcome.left_count:,} in all were left; {remedy}")
    return 3 if outcome.left_count else 0


def _row_of(taken: Snapshot) -> dict[str, Any]:
    return {
        "name": taken.name,
        "time": datetime.fromtimestamp(taken.time).astimezone().isoformat(timespec="seconds"),
        "scheduled": taken.is_scheduled,
        "files": taken.files,
        "size_bytes": taken.size,
        "changed_files": taken.changed_files,
    }


@contextlib.contextmanager
def _progress(verb: str) -> Iterator[Callable[[int, int | None], None]]:
    """On standard error: one line that a terminal rewrites, or else a new one now and then."""
    from rich.console import Console

    console = Console(stderr=True)
    interval = _PROGRESS_SECONDS if console.is_terminal else _LOGGED_PROGRESS_SECONDS
    next_at = time.monotonic() + interval
    status = console.status("")

    def show(files: int, size: int | None) -> None:
        nonlocal next_at
        if time.monotonic() >= next_at:
            next_at = time.monotonic() + interval
            text = f"{verb} {counted(files, 'file')}{'' if size is None else f', {format_size(size)}'}"
            if console.is_terminal:
                status.update(text)
                status.start()
            else:
                node.warn(text)

    try:
        yield show
    finally:
        status.stop()
