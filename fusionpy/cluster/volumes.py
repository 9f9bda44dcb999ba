"""Each volume's settings file: the common settings, its own, and what follows from its place in the cluster."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import tomlkit

from fusionpy.cluster.description import Description, Volume
from fusionpy.config import Config, faults
from fusionpy.config.checks import refusal
from fusionpy.config.pseudo_paths import pseudo_paths
from fusionpy.errors import Setting, StartupError

Document = dict[str, Any]

# After a crash, new opens wait for idle clients, which call every two thirds of this.
_LEASE_SECONDS = 15
# An RDMA client may keep calling the dead host for over a minute, and must still get its locks back.
_GRACE_SECONDS = 120
_NOT_SETTABLE = {
    "bind": "each volume listens on its own address",
    "port": "clients follow referrals only to the standard ports",
    "rdma_port": "clients follow referrals only to the standard ports",
}
_PROJECT_QUOTAS = {"pquota", "prjquota"}


def config_path(volume: Volume) -> str:
    return f"{volume.private_directory}/fusionpy.toml"


def texts_of(cluster: Description) -> dict[str, str]:
    """By the volume's name. Each has passed the checks that a server makes of its file's text."""
    if not isinstance(cluster.common.get("export", {}), dict):
        raise refusal("common.export", "write [common.export], in single brackets, above what every export has")
    documents, referrals, accounts = [], [], set()
    for index, volume in enumerate(cluster.volumes):
        if "export" in volume.settings:
            raise refusal("volume.settings.export", "write [[volume.export]]", ("volume", index, "settings", "export"))
        with _tracing_faults(cluster, index):
            document = _document(cluster, volume)
            config = faults.convert(document)
            _check_can_move(volume, config)
        if config.smb.domain and any(export.smb for export in config.exports):
            if config.smb.name.lower() in accounts:
                problem = f"two volumes would share the computer account {config.smb.name}; give each its own name"
                raise refusal("volume.settings.smb.name", problem, ("volume", index))
            accounts.add(config.smb.name.lower())
        document.setdefault("grace", max(_GRACE_SECONDS, config.lease))
        documents.append(document)
        referrals += [{"path": path, "address": volume.dns_name or volume.ip} for path in _outermost_paths(config)]
        if len({referral["path"] for referral in referrals}) < len(referrals):
            raise refusal("volume.export", "another volume has the same pseudo_path", ("volume", index, "export"))
    texts = {}
    for index, (volume, document) in enumerate(zip(cluster.volumes, documents, strict=True)):
        document["referral"] = [*document.get("referral", ()), *referrals]
        with _tracing_faults(cluster, index):
            faults.convert(document)
        heading = f"# {config_path(volume)}: on the volume, so that every host reads the same file.\n\n"
        texts[volume.name] = heading + tomlkit.dumps(document)
    return texts


def _document(cluster: Description, volume: Volume) -> Document:
    given = _merged(cluster.common, volume.settings)
    for key, reason in _NOT_SETTABLE.items():
        if key in given:
            raise refusal(key, f"remove it: {reason}")
    own: Document = {"bind": [volume.ip], "state_dir": f"{volume.private_directory}/state", "lease": _LEASE_SECONDS}
    own["audit"] = {"directory": f"{volume.private_directory}/audit"}
    if "metrics" in given:
        own["metrics"] = {"bind": [volume.ip]}
    for_every_export = {"path": f"{volume.directory}/data", **given.pop("export", {})}
    exports = [_merged(for_every_export, export) for export in volume.export or [{}]]
    return _merged(own, given) | {"export": exports}


def _merged(general: Mapping[str, Any], special: Mapping[str, Any]) -> Document:
    """Tables are merged key by key. Any other value, a list too, takes the general one's place."""
    merged = dict(general)
    for key, value in special.items():
        are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if are_tables else value
    return merged


def _check_can_move(volume: Volume, config: Config) -> None:
    private = {"state_dir": config.state_dir, "audit.directory": config.audit.directory}
    for key, path in private.items():
        if not PurePosixPath(path).is_relative_to(volume.private_directory):
            raise refusal(
                key, f"{path} would not move with the volume; remove it, or put it in {volume.private_directory}"
            )
    for index, export in enumerate(config.exports):
        place = ("export", index, "path")
        if not PurePosixPath(export.path).is_relative_to(volume.directory):
            raise refusal("export.path", f"{export.path} is not on the volume, which is at {volume.directory}", place)
        for path in (*private.values(), config_path(volume)):
            if PurePosixPath(path).is_relative_to(export.path):
                problem = f"clients could reach {path}; export a directory beside it, or give the volume a state_disk"
                raise refusal("export.path", problem, place)
        if export.home_quota is not None and _PROJECT_QUOTAS.isdisjoint(volume.mount_options):
            problem = 'needs project quotas; add "pquota" to the volume\'s mount_options'
            raise refusal("export.home_quota", problem, ("export", index, "home_quota"))


def _outermost_paths(config: Config) -> list[str]:
    paths = set(pseudo_paths(config.exports).values())
    return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))


@contextlib.contextmanager
def _tracing_faults(cluster: Description, index: int) -> Iterator[None]:
    """Turns a fault in a volume's settings into one at the place in the description that they came from."""
    try:
        yield
    except StartupError as error:
        volume, setting = cluster.volumes[index], error.setting
        own = {**volume.settings, "export": volume.export}
        is_export = setting[:1] == ("export",)
        in_common = ("export", *setting[2:]) if is_export else setting
        if _depth(cluster.common, in_common) + is_export > max(_depth(own, setting), 2 * is_export):
            origin: Setting = ("common", *in_common)
        else:
            origin = ("volume", index, *(setting if is_export else ("settings", *setting)))
        raise StartupError(f"volume {volume.name}: {error}", origin) from None


def _depth(value: Any, setting: Setting) -> int:
    """How much of the setting's path is there."""
    for depth, part in enumerate(setting):
        try:
            value = value[part]
        except (LookupError, TypeError):
            return depth
    return len(setting)
