# Only other extensions use this one, through cext/vfs/snapshots/reach.pxd.
