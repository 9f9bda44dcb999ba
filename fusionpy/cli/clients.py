"""`fusionpy clients` and `fusionpy evict`."""

import os
from collections import Counter

import click

from fusionpy.cli.node import Answer, ask_all, node_options, report, rows_of, warn
from fusionpy.cli.tables import Columns, Row, counted, duration_text, table, user_text
from fusionpy.errors import printable

_CLIENTS: Columns = {
    "ID": lambda row: row["id"],
    "ADDRESS": lambda row: row["address"],
    "NFS": lambda row: ",".join(row["versions"]),
    "CONNECTIONS": lambda row: _connections_text(row),
    "SECURITY": lambda row: _security_text(row),
    "STATE": lambda row: row["state"],
    ">IDLE": lambda row: duration_text(row["idle_seconds"]),
    ">OPENS": lambda row: row["opens"],
    ">LOCKS": lambda row: row["locks"],
    "NAME": lambda row: row["host"] or row["name"],
}
_SMB_CLIENTS: Columns = {
    "SMB USER": user_text,
    "ADDRESS": lambda row: row["address"],
    ">CONNECTED": lambda row: duration_text(row["connected_seconds"]),
    "SHARES": lambda row: ", ".join(row["shares"]),
}
_CERTIFICATE: Columns = {"CERTIFICATE": lambda row: "; ".join(each["subject"] for each in row.get("certificates", ()))}


@click.command()
@node_options
def clients(state_dir: str | None, as_json: bool) -> int:
    """List the clients, with their transports, cards and security."""

    def lines_of(answers: list[Answer]) -> list[str]:
        by_nfs = rows_of(answers, "clients")
        nfs_columns = {**_CLIENTS, **_CERTIFICATE} if any(row.get("certificates") for row in by_nfs) else _CLIENTS
        kinds = ((nfs_columns, by_nfs), (_SMB_CLIENTS, rows_of(answers, "smb_clients")))
        lines = [line for columns, rows in kinds if rows for line in ("", *table(columns, rows))]
        return lines[1:] or ["There are no clients."]

    return report(ask_all(state_dir, "clients", {}), as_json, lines_of)


@click.command()
@click.argument("client")
@node_options
def evict(client: str, state_dir: str | None, as_json: bool) -> int:
    """Take away a client's opens, locks and delegations.

    CLIENT is an id, address or name, as `fusionpy clients` or `fusionpy status` shows it. This is for a machine that
    is dead or stuck. One that still runs connects again, and its programs that held locks get I/O errors.
    """
    if not client:
        raise click.UsageError("CLIENT is empty; give an id, an address or a name")
    answers = ask_all(state_dir, "evict", {"client": client})
    evicted = rows_of(answers, "evicted")
    status = report(answers, as_json, lambda answered: list(map(_eviction_text, evicted)))
    if not evicted and not all(answer["error"] for answer in answers):
        warn(f"no client has the id, address or name '{printable(os.fsencode(client))}'; see fusionpy clients")
    return status or int(not evicted)


def _connections_text(row: Row) -> str:
    counts: Counter[str] = Counter()
    for connection in row["connections"]:
        # A server that has not been restarted since an upgrade gives neither.
        card = connection.get("device") or connection.get("server_address")
        counts[connection["transport"] + (f" ({card})" if card else "")] += connection["count"]
    return ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "none"


def _security_text(row: Row) -> str:
    xprtsec = row.get("xprtsec", "none")
    return ",".join(row["flavors"] + ([] if xprtsec == "none" else [xprtsec]))


def _eviction_text(row: Row) -> str:
    name, place = row["host"] or row["name"], f" on volume {row['volume']}" if row["volume"] else ""
    if row["id"] is None:
        return f"The grace period{place} no longer waits for {name}."
    opens, locks, delegations = (counted(row[f"{noun}s"], noun) for noun in ("open", "lock", "delegation"))
    return f"Evicted {name} ({row['address']}){place}, which held {opens}, {locks} and {delegations}."
