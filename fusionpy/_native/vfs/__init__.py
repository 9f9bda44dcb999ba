"""Files, handles, permissions and the thread pools."""
