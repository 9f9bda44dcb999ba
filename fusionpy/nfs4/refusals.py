"""Tells the administrator who did not get what they mount, and what would let them in."""

import asyncio
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv6Address
from pathlib import PurePosixPath

from fusionpy._native.observe import refusals as native
from fusionpy._native.vfs.rules import Undecided, offer
from fusionpy.errors import printable
from fusionpy.logs import throttled_logger
from fusionpy.rpc.admission import Address
from fusionpy.vfs.layout import ServedExport, mount_point_of
from fusionpy.vfs.tree import Served
from fusionpy.xdr.constants import Flavor, RefusalCause, Xprtsec

logger = throttled_logger(__name__)

PORT_REMEDY = "mount without noresvport, or set privileged_port = false on the export (serve DIR: --no-privileged-port)"
_VERSION_REMEDY = "only 4.1 and 4.2 are served, so mount with vers=4.2, or with no vers"
_MOST_PATHS = 5


@dataclass(frozen=True, slots=True)
class _Refusal:
    address: Address
    # As the log shows it.
    client: str
    # In the pseudo file system.
    path: PurePosixPath
    detail: int
    name: str


async def report_refusals(served: Served, describe: Callable[[Address], str]) -> None:
    while True:
        await asyncio.sleep(1)
        for packed, cause, node_id, detail, name in native.take():
            address = IPv6Address(packed).ipv4_mapped or IPv6Address(packed)
            # A reload may have removed it since.
            if path := served.paths.get(node_id) if node_id else PurePosixPath():
                _REPORTERS[cause](served, _Refusal(address, describe(address), path, detail, os.fsdecode(name)))


def _report_port(served: Served, refusal: _Refusal) -> None:
    path = _shown(refusal.path)
    logger.warning("refused %s on %s, since its port is not below 1024; %s", refusal.client, path, PORT_REMEDY)


def _report_flavor(served: Served, refusal: _Refusal) -> None:
    export, flavor = _export_at(served, refusal.path), Flavor(refusal.detail).name.lower()
    try:
        offered = offer(export.rules, refusal.address, True)[1] if export else []
    except Undecided:
        return
    taken = [options.flavor.name.lower() for options in offered]
    # Linux mounts with the first that it can use, which should not be none.
    wider = [flavor, *taken] if flavor == "sys" else [*taken, flavor]
    who = refusal.client, _shown(refusal.path), flavor
    if offered and all(options.is_default for options in offered) and flavor in ("sys", "none"):
        logger.warning(
            "refused %s on %s under sec=%s, since by default it takes only %s; mount with that,"
            " or set security = %s on the export",
            *(*who, "sys" if taken == ["sys"] else "Kerberos", json.dumps(wider)),
        )
    elif offered:
        # This is also how a client with no sec= finds the right flavour.
        logger.info(
            "refused %s on %s under sec=%s, since it takes only %s from there; if the mount failed, use that,"
            " or add the flavour to security",
            *(*who, ", ".join(taken)),
        )


def _report_hidden(served: Served, refusal: _Refusal) -> None:
    client, path = refusal.client, _shown(refusal.path)
    behind = [export for export in served.roots if export.pseudo.is_relative_to(refusal.path)]
    awaited = [export for pseudo, export in served.awaited.items() if pseudo.is_relative_to(refusal.path)]
    needs = {each.pseudo: _xprtsec_needed(each, refusal) for each in behind}
    if needed := [(path, xprtsec) for path, xprtsec in needs.items() if xprtsec]:
        _warn_of_xprtsec(client, *needed[0])
    elif behind:
        logger.warning(
            "refused %s on %s, since no rule of %s admits it; add it to the networks of a rule, and reload",
            *(client, path, _listed([export.path for export in behind])),
        )
    for export in awaited[:_MOST_PATHS]:
        logger.warning(
            "refused %s on %s, since mount_point keeps %s from being served; mount %s",
            *(client, path, _shown(export.path), _shown(mount_point_of(export))),
        )


def _xprtsec_needed(export: ServedExport, refusal: _Refusal) -> Xprtsec | None:
    """The weakest under which the client would get more than under its own, which is the detail."""
    try:
        offered = offer(export.rules, refusal.address, True)[1]
    except Undecided:
        return None
    return min((options.xprtsec for options in offered if options.xprtsec > refusal.detail), default=None)


def _report_xprtsec(served: Served, refusal: _Refusal) -> None:
    if (export := _export_at(served, refusal.path)) and (needed := _xprtsec_needed(export, refusal)):
        _warn_of_xprtsec(refusal.client, refusal.path, needed)


def _warn_of_xprtsec(client: str, path: PurePosixPath, needed: Xprtsec) -> None:
    mode = needed.name.lower()
    logger.warning(
        "refused %s on %s, which requires %s; mount with proto=tcp,xprtsec=%s", client, _shown(path), mode, mode
    )


def _report_no_tls(served: Served, refusal: _Refusal) -> None:
    remedy = "RDMA has none, so mount with proto=tcp" if refusal.detail else "add a [tls] table, and reload"
    logger.warning("refused %s, which asks for TLS; %s", refusal.client, remedy)


def _report_undecided(served: Served, refusal: _Refusal) -> None:
    logger.warning(
        "%s waits for %s, since the name service has not said which rule holds it; repair that, or add a rule"
        " for its address",
        *(refusal.client, _shown(refusal.path)),
    )


def _report_unknown_path(served: Served, refusal: _Refusal) -> None:
    asked = refusal.path / refusal.name
    renamed = [each for each in served.roots if PurePosixPath(each.path).is_relative_to(asked)]
    remedy = f"clients mount {_listed([str(export.pseudo) for export in renamed or served.roots])}"
    logger.warning("refused %s on %s, which leads to no export; %s", refusal.client, _shown(asked), remedy)


def _report_missing_name(served: Served, refusal: _Refusal) -> None:
    """The look-up came straight after the start of a mount, but may have been for something else."""
    if export := _export_at(served, refusal.path):
        asked = refusal.path / refusal.name if refusal.detail else refusal.path / "..." / refusal.name
        logger.info(
            "%s found no %s as it mounted; correct the path, in which %s is %s, or make the directory",
            *(refusal.client, _shown(asked), _shown(export.pseudo), _shown(export.path)),
        )


def _report_unserved_mount(served: Served, refusal: _Refusal) -> None:
    export = _export_at(served, refusal.path)
    if refusal.path in served.awaited or (export and export.origin == export.path):
        _report_hidden(served, refusal)
    else:
        logger.warning(
            "%s finds %s empty, since the mount there is not served to it; set cross_mounts = true on the export"
            " above, which serves XFS and ext4",
            *(refusal.client, _shown(refusal.path)),
        )


def _report_version(served: Served, refusal: _Refusal) -> None:
    logger.warning("refused %s under NFS version %d; %s", refusal.client, refusal.detail, _VERSION_REMEDY)


def _report_minor_version(served: Served, refusal: _Refusal) -> None:
    logger.warning("refused %s under NFS version 4.%d; %s", refusal.client, refusal.detail, _VERSION_REMEDY)


def _export_at(served: Served, pseudo: PurePosixPath) -> ServedExport | None:
    return next((export for export in served.roots if export.pseudo == pseudo), None)


def _shown(path: object) -> str:
    return printable(str(path))


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_PATHS} more" if len(paths) > _MOST_PATHS else ""
    return printable(", ".join(paths[:_MOST_PATHS]) or "nothing just now") + more


_REPORTERS: dict[int, Callable[[Served, _Refusal], None]] = {
    RefusalCause.PORT: _report_port,
    RefusalCause.FLAVOR: _report_flavor,
    RefusalCause.HIDDEN: _report_hidden,
    RefusalCause.UNDECIDED: _report_undecided,
    RefusalCause.UNKNOWN_PATH: _report_unknown_path,
    RefusalCause.MISSING_NAME: _report_missing_name,
    RefusalCause.UNSERVED_MOUNT: _report_unserved_mount,
    RefusalCause.VERSION: _report_version,
    RefusalCause.MINOR_VERSION: _report_minor_version,
    RefusalCause.XPRTSEC: _report_xprtsec,
    RefusalCause.NO_TLS: _report_no_tls,
}
