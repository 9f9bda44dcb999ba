"""How an operation fails."""

from fusionpy.xdr.codec import Record


class NfsError(Exception):
    """Ends an operation with a status, and with a result for the few statuses that carry one."""

    def __init__(self, status: int, result: Record | None = None) -> None:
        self.status = status
        self.result = result
