"""Loggers for events that a client can repeat."""

import logging
import time

_LINES_PER_WINDOW = 10
_WINDOW_SECONDS = 60


class _Throttle(logging.Filter):
    """Passes a few lines a minute of each message template, and says how many it held back."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now, template = time.monotonic(), record.msg
        began, count = self._windows.get(template, (now, 0))
        if now - began >= _WINDOW_SECONDS:
            if count > _LINES_PER_WINDOW:
                record.msg = f"{template} (and {count - _LINES_PER_WINDOW} like it before)"
            began, count = now, 0
        self._windows[template] = (began, count + 1)
        return count < _LINES_PER_WINDOW


def throttled_logger(name: str) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.addFilter(_Throttle())
    return logger
