# Only other extensions use this one, through cext/protocol/machines.pxd.
