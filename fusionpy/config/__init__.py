"""The server's settings, their checks and the TOML file that holds them.

Each struct checks and normalises itself when it is made, so the command line, the file and an
embedding program all meet the same rules. A broken rule is a StartupError that names the key.
"""

from fusionpy.config.exports import ClientRule, Export
from fusionpy.config.file import load_config
from fusionpy.config.identity import Identity
from fusionpy.config.server import Config, Threads

__all__ = ["ClientRule", "Config", "Export", "Identity", "Threads", "load_config"]
