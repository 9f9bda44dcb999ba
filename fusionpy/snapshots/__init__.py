"""Snapshots of an export, by reflink: taking, keeping and restoring them."""
