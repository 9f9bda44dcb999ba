"""Benchmarks through the Linux client and soft-RoCE, in the emulated guest."""
