from enum import IntEnum

class Occasion(IntEnum):
    OPERATION = 0
    CLOSE = 1
    INTERVAL = 2
    LEASE_EXPIRED = 3
    CLIENT_GONE = 4
    SHUTDOWN = 5

def examine(export_id: int, handle: bytes) -> bytes | None: ...
