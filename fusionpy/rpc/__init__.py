"""Listening for connections and admitting them."""
