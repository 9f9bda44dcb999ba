"""Changes to the exported files. They wait for the disk, so they run on worker threads."""
