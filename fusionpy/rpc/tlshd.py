"""The settings of tlshd, which makes the handshakes of the kernel's client and server."""

import configparser
from pathlib import Path
from typing import NamedTuple

# The second is that of older releases.
_PLACES = ("etc/tlshd/config", "etc/tlshd.conf")


class Files(NamedTuple):
    certificate: str | None
    private_key: str | None
    # Without one it trusts the system's authorities.
    truststore: str | None


def read_files(side: str, root: Path = Path("/")) -> Files:
    """Of the "client" or the "server". Raises OSError and ValueError."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    if path := next((root / place for place in _PLACES if (root / place).exists()), None):
        try:
            parser.read_string(path.read_text("utf-8"), str(path))
        except configparser.Error as error:
            raise ValueError(error.message) from None
    return Files(*(parser.get(f"authenticate.{side}", f"x509.{name}", fallback=None) for name in Files._fields))
