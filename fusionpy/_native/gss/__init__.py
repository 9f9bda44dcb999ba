"""Kerberos contexts and their tokens."""
