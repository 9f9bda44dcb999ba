"""What clients see of snapshots."""
