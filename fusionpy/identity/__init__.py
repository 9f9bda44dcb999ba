"""Users and groups, as the host's name service gives them."""
