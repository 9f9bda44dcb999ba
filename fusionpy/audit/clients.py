"""The names that clients give themselves, for the records. The front end keeps them, and the writer reads them."""

from collections import deque

# A client's last records are made after it has gone.
_MOST_DEPARTED = 16384
_LONGEST_NAME = 255


class ClientHosts:
    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._departed: deque[int] = deque()

    def add(self, client_id: int, host: str | None) -> None:
        if host and len(host) <= _LONGEST_NAME:
            self._names[client_id] = host

    def retire(self, client_id: int) -> None:
        self._departed.append(client_id)
        if len(self._departed) > _MOST_DEPARTED:
            self._names.pop(self._departed.popleft(), None)

    def of(self, client_id: int) -> str | None:
        return self._names.get(client_id)
