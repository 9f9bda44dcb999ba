# Only other extensions use this one, through cext/vfs/descriptors.pxd.
