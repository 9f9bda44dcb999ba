"""What commands have changed of the settings' limits, and the file in the state directory that keeps it."""

import contextlib
import json
import os
from pathlib import Path

import msgspec

from fusionpy.config.limits import Limit
from fusionpy.errors import StartupError
from fusionpy.vfs import walking

NAME = "limits.json"
_FORMAT = 1


class Overrides(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # The settings' limits as last seen, which tell an edit even if it was made while no server ran.
    settings: tuple[Limit, ...]
    # Those of them that were cleared.
    cleared: tuple[Limit, ...]
    # The later takes precedence. A subject has at most one that lasts, and after it one that ends.
    limits: tuple[Limit, ...]


def load(directory: Path) -> Overrides:
    """Waits. Raises StartupError, since a server that went on would drop limits."""
    path, remedy = directory / NAME, "or remove it to start without the limits that commands set"
    try:
        document = json.loads(path.read_bytes())
        version = msgspec.convert(document, _Header).format
        if version > _FORMAT:
            raise StartupError(
                f"{path} is from a newer fusionpy (format {version}, and this one reads {_FORMAT}); upgrade, {remedy}"
            )
        del document["format"]
        return msgspec.convert(document, Overrides)
    except FileNotFoundError:
        return Overrides((), (), ())
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}; put that right, {remedy}") from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise StartupError(f"{path} is damaged ({error}); mend or restore it, {remedy}") from None


def save(directory: Path, overrides: Overrides) -> None:
    """Waits. A crash or an OSError leaves the old file whole."""
    path, draft = directory / NAME, directory / f"{NAME}.new"
    try:
        if overrides.cleared or overrides.limits:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "w") as file:
                json.dump({"format": _FORMAT, **msgspec.to_builtins(overrides)}, file, indent=1)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        else:
            path.unlink(missing_ok=True)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    with walking.closing(os.open(directory, os.O_RDONLY)) as descriptor:
        os.fsync(descriptor)


class _Header(msgspec.Struct):
    format: int
