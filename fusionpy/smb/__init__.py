"""SMB on the same exports, by a Samba that the server configures and runs."""
