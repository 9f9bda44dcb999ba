"""Who chose a directory's limits, kept on the directory. Unlike its project, this goes along with `cp -a`."""

import errno
import os

import msgspec

_ATTRIBUTE = "trusted.fusionpy.limits"


class Choice(msgspec.Struct, frozen=True):
    """A limit of 0 is none."""

    size: int = 0
    files: int = 0
    # The size is that of a setting, and follows it. Otherwise an administrator chose it.
    is_default: bool = False


def read_choice(directory: int) -> Choice | None:
    try:
        return msgspec.json.decode(os.getxattr(directory, _ATTRIBUTE), type=Choice)
    except msgspec.DecodeError:
        return None
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return None


def write_choice(directory: int, choice: Choice) -> None:
    os.setxattr(directory, _ATTRIBUTE, msgspec.json.encode(choice))
