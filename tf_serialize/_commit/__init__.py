"""The commit: stage, switch in one step, and tidy up, on a disk or an object store."""
