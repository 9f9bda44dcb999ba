"""`fusionpy doctor`: examines this host as a server, or one of its mounts as a client."""

import collections
import dataclasses
import json
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from fusionpy.cli import node
from fusionpy.cli.control import NoServer, ask
from fusionpy.cli.paths import absolute
from fusionpy.config.server import DEFAULT_STATE_DIR, NFS_PORT
from fusionpy.doctor.findings import Finding, Verdict
from fusionpy.errors import printable

_COLOURS = {
    Verdict.PROBLEM: "red",
    Verdict.WARNING: "yellow",
    Verdict.UNCHECKED: "magenta",
    Verdict.NOTE: "cyan",
    Verdict.OK: "green",
}
_INDENT = 2 + max(map(len, Verdict)) + 2


def _server(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    try:
        place = urllib.parse.urlsplit(f"//{text}")
        if place.hostname and not place.path:
            return place.hostname, place.port or NFS_PORT
    except ValueError:
        pass
    raise click.BadParameter(f"'{text}' is not a host; write it as nas.example.org, 192.0.2.10:2049 or [2001:db8::1]")


@click.command()
@click.option("--mount", metavar="PATH", help="On a client: examine the NFS mount that holds PATH.")
@click.option("--tls", metavar="HOST[:PORT]", callback=_server, help="On a client: try TLS with this server.")
@click.option("--state-dir", metavar="DIR", help="Examine only the server with this state directory.")
@click.option("--config", "config_file", metavar="FILE", help="Examine what this file names; no server need run.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(
    mount: str | None, tls: tuple[str, int] | None, state_dir: str | None, config_file: str | None, as_json: bool
) -> int:
    """Find what keeps this host, or a mount, from working well, and say how to mend it.

    This changes nothing. The exit status is 1 if there is a problem; warnings do not count.
    """
    from fusionpy.doctor.examinations import examine_mount, examine_server, examine_tls
    from fusionpy.doctor.host import Host

    if tls is not None:
        if (mount, state_dir, config_file) != (None, None, None):
            raise click.UsageError("--tls goes with no other option but --json")
        findings = examine_tls(Host(), *tls)
    elif mount is None:
        file = None if config_file is None else Path(absolute("--config", config_file))
        findings = list(examine_server(Host(), _state_dirs(state_dir, file), file, _ask_for_facts))
    elif (state_dir, config_file) == (None, None):
        findings = list(examine_mount(Host(), absolute("--mount", mount)))
    else:
        raise click.UsageError("--mount is for a client, and --state-dir and --config for a server; give one kind")
    counted = collections.Counter(finding.verdict for finding in findings)
    counts = {verdict: counted[verdict] for verdict in Verdict}
    if as_json:
        click.echo(json.dumps({"counts": counts, "findings": [dataclasses.asdict(finding) for finding in findings]}))
    else:
        click.echo("\n".join((*_lines(findings), _summary(counts))))
    return int(counts[Verdict.PROBLEM] > 0)


def _state_dirs(state_dir: str | None, config_file: Path | None) -> dict[str, str | None]:
    names: dict[str, str | None] = {directory: name for name, directory in node.volumes().items()}
    if state_dir is not None:
        state_dir = absolute("--state-dir", state_dir)
        return {state_dir: names.get(state_dir)}
    return {DEFAULT_STATE_DIR: None, **names} if config_file is None else {}


def _ask_for_facts(state_dir: str) -> object:
    from fusionpy.doctor.servers import Unreachable

    try:
        return ask(state_dir, "doctor.facts", {})
    except NoServer:
        return None
    except click.ClickException as error:
        raise Unreachable(error.message) from None


def _lines(findings: Sequence[Finding]) -> Iterator[str]:
    for subject in dict.fromkeys(finding.subject for finding in findings):
        yield click.style(printable(subject), bold=True)
        for finding in (each for each in findings if each.subject == subject):
            verdict = click.style(f"  {finding.verdict}".ljust(_INDENT), _COLOURS[finding.verdict])
            yield verdict + printable(finding.text)
            if finding.remedy:
                yield f"{'':{_INDENT}}-> {printable(finding.remedy)}"
        yield ""


def _summary(counts: dict[Verdict, int]) -> str:
    def counted(verdict: Verdict) -> str:
        is_plural = counts[verdict] != 1 and verdict not in (Verdict.OK, Verdict.UNCHECKED)
        return f"{counts[verdict]} {verdict}{'s' * is_plural}"

    return ", ".join(map(counted, Verdict))
