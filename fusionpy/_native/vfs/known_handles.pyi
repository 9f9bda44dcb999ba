# Only other extensions use this one, through cext/vfs/known_handles.pxd.
