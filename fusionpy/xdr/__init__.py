"""The wire types, described once, and the codecs that come from the description."""
