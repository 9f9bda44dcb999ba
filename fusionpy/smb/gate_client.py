"""Samba runs this as the user who connects to a share, and lets them in if it succeeds. It imports none of fusionpy."""

import os
import socket
import sys

if __name__ == "__main__":
    path, share, *question = sys.argv[1:]
    if not os.access(share, os.X_OK):
        sys.exit(f"uid {os.getuid()} may not enter {os.readlink(share)}, or a directory above it")
    with socket.socket(socket.AF_UNIX) as gate:
        gate.connect(path)
        gate.sendall(" ".join(question).encode() + b"\n")
        sys.exit(gate.recv(1) != b"y")
