"""What the control socket offers, by name."""

from fusionpy.admin.control import Command
from fusionpy.config import Config
from fusionpy.nfs.service import Service


def commands_for(config: Config, service: Service) -> dict[str, Command]:
    return {}
