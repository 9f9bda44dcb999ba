"""`fusionpy audit`: searches the audit log, or verifies its chain. It needs no running server."""

import contextlib
import ipaddress
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime

import click
import msgspec

from fusionpy.audit import records
from fusionpy.audit.coverage import Coverage
from fusionpy.audit.directory import has_writer, numbers_in
from fusionpy.audit.reading import lines_in, recoverable_lines
from fusionpy.audit.records import Anchor, DamagedLine, NewerFormat, Record
from fusionpy.audit.searching import Query, as_text
from fusionpy.audit.summing import sum_up
from fusionpy.audit.verifying import Verifier
from fusionpy.cli.audit_summary import sentence
from fusionpy.cli.paths import absolute
from fusionpy.cli.times import read_time
from fusionpy.config.audit import DEFAULT_DIRECTORY
from fusionpy.config.checks import SettingError, normal_network
from fusionpy.errors import printable
from fusionpy.identity import accounts

BROKEN, INCOMPLETE = 3, 4
# What can only be meant as an address or a network.
_NUMERIC = re.compile(r"\d+\.[\d.*x]*|.*[:/].*")


def _read_anchors(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[Anchor]:
    try:
        return [Anchor.parse(text) for text in texts]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--directory", metavar="DIR", default=DEFAULT_DIRECTORY, show_default=True, help="The log's directory.")
@click.option("--path", metavar="PATH", help="Only this file, or this directory and all under it.")
@click.option("--file-id", metavar="N", type=click.IntRange(1), help="Only this inode number, under any name.")
@click.option("--user", metavar="USER", help="Only this user name, uid or Kerberos principal.")
@click.option("--client", metavar="CLIENT", help="Only this address, network, host name or client id.")
@click.option("--protocol", type=click.Choice(["nfs", "smb"], case_sensitive=False), help="Only what came by this one.")
@click.option(
    "--event", "events", metavar="KIND", type=click.Choice(records.EVENTS), multiple=True, help="Only these events."
)
@click.option("--since", metavar="TIME", callback=read_time, help="From this date, time or age, such as 7d.")
@click.option("--until", metavar="TIME", callback=read_time, help="Before this date, time or age.")
@click.option("--summary", "as_summary", is_flag=True, help="Sum up: one line for a run of like events.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one object to a line.")
@click.option("--verify", is_flag=True, help=f"Check the chain. Exit {BROKEN} if broken, {INCOMPLETE} if it has gaps.")
@click.option(
    "--anchor",
    "anchors",
    metavar="N:HASH",
    multiple=True,
    callback=_read_anchors,
    help="With --verify: an earlier head, which the log must hold or begin right after.",
)
def audit(
    directory: str,
    path: str | None,
    file_id: int | None,
    user: str | None,
    client: str | None,
    protocol: str | None,
    events: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    as_summary: bool,
    as_json: bool,
    verify: bool,
    anchors: list[Anchor],
) -> int:
    """Search the audit log, or verify that it is as the server wrote it."""
    if verify and (events or any(each is not None for each in (path, file_id, user, client, protocol, until))):
        raise click.UsageError("--verify checks the whole log, so of the conditions it takes only --since")
    if verify and as_summary:
        raise click.UsageError("give either --verify or --summary")
    if anchors and not verify:
        raise click.UsageError("--anchor needs --verify")
    if since and until and since >= until:
        raise click.UsageError("--since must be earlier than --until, as in --since 7d --until 1d")
    directory = absolute("--directory", directory)
    wanted_path = None if path is None else os.fsencode("/" + absolute("--path", path).lstrip("/"))
    query = Query(
        wanted_path, file_id, *_read_user(user), frozenset(events), since, until, _read_client(client), protocol
    )
    with _reading(directory):
        if not numbers_in(directory) and not anchors:
            raise FileNotFoundError
        if verify:
            return _verify(directory, anchors, since, as_json)
        return _search(directory, query, as_summary, as_json)


@contextlib.contextmanager
def _reading(directory: str) -> Iterator[None]:
    try:
        yield
    except NewerFormat as error:
        raise click.ClickException(f"the audit log in {directory} has {error}") from None
    except BrokenPipeError:
        raise  # Click ends quietly, as a filter should when `head` has seen enough.
    except PermissionError:
        raise click.ClickException(f"only the server's own user may read {directory}; try sudo") from None
    except OSError as error:
        if isinstance(error, FileNotFoundError) and error.filename in (None, directory):
            raise click.ClickException(f"there is no audit log in {directory}; give --directory") from None
        raise click.ClickException(f"{error.filename or 'cannot go on'}: {error.strerror}") from None


def _read_user(user: str | None) -> tuple[bytes | None, int | None]:
    """A record lacks the name if the directory was slow, and a user who has left has only the records' word."""
    if user is None:
        return None, None
    if not user:
        raise click.UsageError("--user is empty; give a name, a uid or a principal")
    if user.isascii() and user.isdigit():
        return None, int(user)
    try:
        return os.fsencode(user), accounts.user_id(user)
    except accounts.IdentityError:
        return os.fsencode(user), None


def _read_client(client: str | None) -> ipaddress.IPv4Network | ipaddress.IPv6Network | str | None:
    if client is None:
        return None
    if not (client := client.strip().lower()):
        raise click.UsageError("--client is empty; give an address, a network or a name")
    if not _NUMERIC.fullmatch(client):
        return records.text_of(os.fsencode(client.removesuffix(".")))
    try:
        return ipaddress.ip_network(normal_network("--client", client))
    except SettingError as error:
        raise click.UsageError(str(error)) from None


class _Search:
    """Also counts what it has to pass over."""

    def __init__(self, directory: str, query: Query) -> None:
        self._directory, self._query = directory, query
        self._coverage = Coverage(query)
        self._damaged = self._pathless = self._found = 0

    def __iter__(self) -> Iterator[tuple[bytes, Record]]:
        query = self._query
        for line in itertools.chain(lines_in(self._directory), recoverable_lines(self._directory)):
            try:
                record = records.parse(line.text) if line.is_whole else None
            except DamagedLine:
                self._damaged += 1
                continue
            if record is None:
                continue
            self._coverage.see(record)
            if not query.matches_but_for_path(record):
                continue
            if query.matches_path(record):
                self._found += 1
                yield line.text, record
            else:
                self._pathless += query.might_match_path(record)

    def conclude(self) -> int:
        coverage = self._coverage
        if not (self._found or self._damaged) and (objection := coverage.objection()):
            raise click.ClickException(objection)
        if remark := coverage.remark_on_client():
            click.echo(printable(f"fusionpy: {remark}"), err=True)
        if coverage.unaudited_since:
            time = coverage.unaudited_since.astimezone().isoformat(timespec="seconds")
            click.echo(f"fusionpy: that path has not been audited since {time}", err=True)
        if pathless := self._pathless:
            click.echo(f"fusionpy: {pathless} more records have no known path; search for them by --file-id", err=True)
        if self._damaged:
            click.echo(f"fusionpy: {self._damaged} damaged lines were skipped; see --verify", err=True)
        return BROKEN if self._damaged else 0


def _search(directory: str, query: Query, as_summary: bool, as_json: bool) -> int:
    search = _Search(directory, query)
    if as_summary:
        summaries = sum_up(record for _, record in search)
        lines = ((msgspec.json.encode(each) if as_json else sentence(each).encode()) + b"\n" for each in summaries)
    else:
        lines = (stored if as_json else f"{as_text(record)}\n".encode() for stored, record in search)
    for line in lines:
        sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
    return search.conclude()


def _verify(directory: str, anchors: list[Anchor], since: datetime | None, as_json: bool) -> int:
    was_being_written = has_writer(directory)
    verifier = Verifier(anchors, since)
    verifier.check(lines_in(directory))
    verdict = verifier.conclude(was_being_written or has_writer(directory))
    status, state = (
        (BROKEN, "broken") if verdict.faults else (INCOMPLETE, "incomplete") if verdict.gaps else (0, "intact")
    )
    head = verdict.head and str(verdict.head)
    removed = verdict.removed_through
    if as_json:
        findings = {"faults": verdict.faults, "gaps": verdict.gaps, "removed_through": removed and str(removed)}
        click.echo(json.dumps({"state": state, "records": verdict.records, "head": head, **findings}))
        return status
    for kind, texts in (("Fault", verdict.faults), ("Gap", verdict.gaps)):
        for text in texts:
            click.echo(printable(f"{kind}: {text}"))
    if removed and verdict.begins:
        begins = verdict.begins.astimezone().isoformat(timespec="seconds")
        click.echo(f"Retention removed the records through {removed.sequence}; the log begins at {begins}")
    click.echo(f"The log is {state}: {verdict.records} records" + (f", head {head}" if head else ""))
    return status
