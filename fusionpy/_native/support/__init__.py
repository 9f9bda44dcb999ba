"""Containers and hand-over between threads."""
