"""Export policy for people: taking it over from another server, and saying what it means for one user."""
