"""All of a cluster's files."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from fusionpy.cluster import corosync, description, drbd, pacemaker, volumes
from fusionpy.config.file import TomlFile
from fusionpy.errors import StartupError


def render(path: Path) -> dict[str, str]:
    """The texts, by their files' names. Any fault of the description is a FileFault."""
    file = TomlFile(path)
    with file.naming_lines():
        cluster = description.parse(file.document)
        texts = {"corosync.conf": corosync.text_of(cluster), "cib.xml": pacemaker.text_of(cluster)}
        texts |= {f"volume-{name}.toml": text for name, text in volumes.texts_of(cluster).items()}
    if cluster.is_replicated:
        texts |= {f"{drbd.resource_of(volume)}.res": drbd.text_of(cluster, volume) for volume in cluster.volumes}
    return texts


def write(texts: Mapping[str, str], directory: Path) -> None:
    """Writes all or none, and only new files. They are private, since some hold passwords."""
    with contextlib.ExitStack() as undo:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            for name, text in texts.items():
                descriptor = os.open(directory / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                undo.callback((directory / name).unlink)
                with open(descriptor, "w", encoding="utf-8") as file:
                    file.write(text)
        except FileExistsError as error:
            raise StartupError(f"{error.filename} exists, and nothing is overwritten; give a new directory") from None
        except OSError as error:
            raise StartupError(f"cannot write to {directory}: {error.strerror}") from None
        undo.pop_all()
