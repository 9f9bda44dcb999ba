"""From an export's settings to its published root."""

import os

from fusionpy._native.vfs.objects import Object, export_roots
from fusionpy.config import Export


def root_of(export: Export) -> Object:
    """Waits. Raises OSError if the path no longer leads to the folder that was published."""
    status = os.stat(export.path)
    for root in export_roots():
        if os.path.samestat(status, os.fstat(root.descriptor)):
            return root
    raise OSError(f"{export.path} has been replaced")
