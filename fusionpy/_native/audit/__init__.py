"""What the audit log needs from the native threads."""
