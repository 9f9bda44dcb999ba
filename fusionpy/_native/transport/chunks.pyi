# Only other extensions use this one, through cext/transport/chunks.pxd.
