"""Tables and charts of saved runs. See ../README.md."""
