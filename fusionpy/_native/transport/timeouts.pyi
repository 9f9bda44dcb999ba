# Only other extensions use this one, through cext/transport/timeouts.pxd.
