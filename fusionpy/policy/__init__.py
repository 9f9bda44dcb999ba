"""Who may use what and how much, and the record of it."""
