"""RPC, sessions, COMPOUND and the native operations."""
