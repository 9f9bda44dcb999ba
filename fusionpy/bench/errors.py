"""The error that ends a sweep."""


class BenchError(Exception):
    """The sweep cannot start or go on. The text is one line that gives the cause."""
