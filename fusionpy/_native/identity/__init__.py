"""The name service, Kerberos names, and the tables of their answers."""
