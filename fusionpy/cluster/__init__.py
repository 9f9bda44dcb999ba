"""Writes a cluster's files from its description, and reads the state of its replicas. See docs/cluster.md."""
