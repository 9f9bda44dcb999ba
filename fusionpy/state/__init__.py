"""What the server remembers about its clients. Only the store does I/O; the rest is given the time."""
