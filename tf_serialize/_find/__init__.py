"""Says what a path holds: its files, their kind and their splits."""
