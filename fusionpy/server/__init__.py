"""Puts the parts together, starts them and stops them."""

from fusionpy.server.lifecycle import Server

__all__ = ["Server"]
