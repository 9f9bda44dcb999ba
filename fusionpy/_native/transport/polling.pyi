# Only other extensions use this one, through cext/transport/polling.pxd.
