# Only other extensions use this one, through cext/support/mailbox.pxd.
