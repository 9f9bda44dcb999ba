"""`fusionpy status` and `fusionpy health`."""

from collections.abc import Iterator
from typing import Any

import click

from fusionpy.admin.health import DEFAULT_SECONDS
from fusionpy.admin.view import as_text
from fusionpy.cli.control import Seconds
from fusionpy.cli.node import Answer, ask_all, node_options, report, rows_of
from fusionpy.cli.tables import Columns, Row, counted, duration_text, latency_text, size_text, table
from fusionpy.cluster import replicas
from fusionpy.exports.summary import access_lines
from fusionpy.rpc.listeners import bracketed

_TRANSPORTS = {"rdma": "RDMA", "tcp": "TCP", "soft": "soft fabric"}
_CHECKS: Columns = {
    "STATE": lambda row: row["state"] if row["healthy"] else row["state"].upper(),
    ">TIME": lambda row: latency_text(row["seconds"]),
    ">FREE": lambda row: size_text(row["free_bytes"]),
    ">SIZE": lambda row: size_text(row["size_bytes"]),
    "DIRECTORY": lambda row: _directory_text(row),
}


@click.command()
@node_options
def status(state_dir: str | None, as_json: bool) -> int:
    """Show transports, who is admitted to each export, pools, the grace period and replicas."""
    try:
        mirrored = replicas.of_volumes() if state_dir is None else []
    except OSError as error:
        raise click.ClickException(f"cannot read {error.filename}: {error.strerror}; try sudo") from None
    rows = [_replica_row(volume, replica) for volume, replica in mirrored]
    answers = ask_all(state_dir, "status", {}, may_be_idle=bool(rows))
    exit_status = report(answers, as_json, _status_lines, **({"replicas": rows} if rows else {}))
    if rows and not as_json:
        click.echo("\n".join(["" if answers else "This host serves no volume now.", *_replica_lines(rows)]).encode())
    return exit_status


@click.command()
@click.option(
    "--timeout", type=Seconds(0.1, 45), default=DEFAULT_SECONDS, show_default=True, help="How long a volume may take."
)
@node_options
def health(timeout: float, state_dir: str | None, as_json: bool) -> int:
    """Touch each volume, and exit with 1 if one fails or hangs."""
    answers = ask_all(state_dir, "health", {"seconds": timeout}, timeout)
    is_healthy = all(answer.get("healthy") for answer in answers)

    def lines_of(answered: list[Answer]) -> list[str]:
        return [*table(_CHECKS, rows_of(answered, "checks")), "Healthy." if is_healthy else "NOT healthy."]

    report(answers, as_json, lines_of, healthy=is_healthy)
    return int(not is_healthy)


def _replica_row(volume: str, replica: replicas.Replica) -> Row:
    text, remedy = replica.describe(as_text(volume))
    return {"volume": as_text(volume), "state": replica.state, "text": text, "remedy": remedy, **replica._asdict()}


def _replica_lines(rows: list[Row]) -> Iterator[str]:
    yield "Replicas"
    for row in rows:
        yield f"  {'PROBLEM' if row['remedy'] else 'ok':<11}volume {row['volume']} ({row['device']}): {row['text']}"
        if row["remedy"]:
            yield f"  {'':<11}{row['remedy']}"


def _directory_text(row: Row) -> str:
    name = row["path"] if row["kind"] in ("export", "snapshots") else f"{row['path']} ({row['kind']} directory)"
    if row["kind"] == "smb":
        name = f"{row['path']} (SMB)"
    # A server that still runs an earlier release gives no remedy.
    texts = "; ".join(filter(None, (row["problem"], row.get("remedy"))))
    return f"{name}: {texts}" if texts else str(name)


def _status_lines(answers: list[Answer]) -> list[str]:
    lines = []
    for answer in answers:
        subject = f"Volume {answer['volume']}: fusionpy" if answer["volume"] else "fusionpy"
        uptime = duration_text(answer["uptime_seconds"])
        lines += ["", f"{subject} {answer['version']}, up {uptime}, process {answer['pid']}"]
        for heading, texts in _sections(answer):
            lines += [f"  {'' if index else heading:<11}{text}" for index, text in enumerate(texts)]
    return lines[1:]


def _sections(answer: Answer) -> Iterator[tuple[str, list[str]]]:
    for problem in answer.get("problems", ()):
        heading = "Warning" if problem["state"] == "filling" else "PROBLEM"
        yield heading, [_directory_text(problem | {"remedy": None}), problem["remedy"]]
    yield (
        "Listening",
        [
            *map(_listener_text, answer["listeners"]),
            *(f"Only TCP, since {cause}; see fusionpy doctor" for cause in answer["rdma_problems"]),
        ],
    )
    yield "Admitted", [", ".join(answer["admitted"])]
    yield "Exports", [text for export in answer["exports"] for text in _export_texts(export)]
    if smb := answer.get("smb"):
        yield "SMB", _smb_texts(smb)
    connections = ", ".join(f"{count} {_TRANSPORTS[name]}" for name, count in answer["connections"].items())
    yield "Clients", [f"{answer['clients']}; connections: {connections}"]
    held = (("open_files", "open file"), ("delegations", "delegation"), ("lock_ranges", "lock"))
    waiters = f", {answer['lock_waiters']} waiting" if answer["lock_waiters"] else ""
    yield "Held", [", ".join(counted(answer[key], noun) for key, noun in held) + waiters]
    kinds = ", ".join(f"{count} {kind}" for kind, count in answer["delegations_by_kind"].items())
    yield "Delegated", [f"{kinds}; {answer['recalls']} recalled and {answer['revocations']} revoked since the start"]
    yield "Grace", _grace_texts(answer["grace"])
    stuck = f"{counted(answer['stuck_threads'], 'thread')} waiting long for a volume; see fusionpy health"
    yield (
        "Pools",
        [_pool_text(name, pool) for name, pool in answer["pools"].items()] + [stuck] * bool(answer["stuck_threads"]),
    )
    pages = [f"http://{bracketed(place['address'])}:{place['port']}/metrics" for place in answer["metrics"]]
    yield "Metrics", pages or ["off"]
    yield "State", [answer["state_dir"]]


def _listener_text(listener: Row) -> str:
    devices = f" ({', '.join(listener['devices'])})" if listener["devices"] else ""
    return f"{_TRANSPORTS[listener['transport']]} on {bracketed(listener['address'])}:{listener['port']}{devices}"


def _export_texts(export: Row) -> list[str]:
    notes = ["read-only"] * export["read_only"] + [counted(export["rules"], "rule")] * bool(export["rules"])
    notes += [f"mounted as {export['pseudo_path']}"] * (export["pseudo_path"] != export["path"])
    heading = f"{export['path']} ({', '.join(notes)})" if notes else str(export["path"])
    if export["awaits_mount"]:
        return [heading, f"  not served until {export['awaits_mount']} is mounted"]
    return [heading, *(f"  {line}" for line in access_lines(export["access"]))]


def _smb_texts(smb: Row) -> list[str]:
    if not smb["shares"]:
        return ["nothing is shared"]
    places = ", ".join(f"{bracketed(address)}:{smb['port']}" for address in smb["addresses"])
    users = f"users of {smb['domain']}" if smb["domain"] else "local users"
    return [
        f"on {places}, for {users}; {counted(smb['connections'], 'connection')}",
        *(
            f"{share['name']} ({share['path']}): {'read-only' if share['read_only'] else 'read-write'}"
            f" from {', '.join(share['networks'])}"
            for share in smb["shares"]
        ),
    ]


def _pool_text(name: str, pool: Row) -> str:
    if "queued" in pool:
        return f"{name}: {pool['in_use']} of {counted(pool['size'], 'thread')} busy, {pool['queued']} queued"
    return f"{name}: {pool['in_use']} of {pool['size']} in use"


def _grace_texts(grace: dict[str, Any] | None) -> list[str]:
    if grace is None:
        return ["over"]
    awaited = grace["waiting_for"]
    texts = [
        f"opens and locks may wait up to {grace['seconds_left']} s; waiting for {counted(len(awaited), 'client')}:"
    ]
    for client in awaited:
        progress = f"reclaiming from {client['address']}" if client["address"] else "not back yet"
        texts.append(f"  {client['host'] or client['name']}: {progress}")
    return [*texts, "to stop waiting for one that is gone: fusionpy evict NAME"]
