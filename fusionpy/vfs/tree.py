"""Builds the pseudo file system and publishes it, with the exports, to the protocol threads."""

import hashlib
import os
from collections.abc import Callable
from pathlib import PurePosixPath

from fusionpy._native.vfs import exports as native
from fusionpy.config import Config
from fusionpy.errors import StartupError
from fusionpy.vfs.rules import rules_of


def publish(config: Config, export_id: Callable[[bytes, bytes], int]) -> None:
    """Waits. `export_id` gives the stored id for a path and the kernel's handle of its folder."""
    paths = [PurePosixPath(export.path) for export in config.exports]
    folders = sorted({folder for path in paths for folder in (path, *path.parents)})
    index_of = {folder: index for index, folder in enumerate(folders)}
    native.publish_tree(
        [(folder_id(folder), os.fsencode(folder.name), index_of[folder.parent]) for folder in folders],
        config.lease,
    )
    for export, path in zip(config.exports, paths, strict=True):
        rules = rules_of(export, config.kerberos is not None)
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                number = export_id(os.fsencode(path), native.kernel_handle(descriptor))
                native.publish_export(index_of[path], number, descriptor, export, rules)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise StartupError(f"cannot export {path}: {error.strerror or error}") from error


def folder_id(folder: PurePosixPath) -> int:
    """Comes from the path, so that a pseudo folder's handle outlives changes to the list of exports."""
    return int.from_bytes(hashlib.blake2b(os.fsencode(folder), digest_size=8).digest()) >> 1
