"""Home directories: making them, their quotas and their archive. The server and `fusionpy home` share all of it."""
