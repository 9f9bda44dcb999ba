"""A user-space NFSv4.1 and 4.2 server over RDMA and TCP. Only the names in `__all__` are public."""

from fusionpy.config import Config, Export, Threads, load_config
from fusionpy.errors import StartupError
from fusionpy.server import Server

__version__ = "0.1.0"
__all__ = ["Config", "Export", "Server", "StartupError", "Threads", "load_config"]
