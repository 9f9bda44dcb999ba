# Only other extensions use this one, through cext/support/memo.pxd.
