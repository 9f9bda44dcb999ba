"""The compiled extensions. Their sources are in cext/."""
