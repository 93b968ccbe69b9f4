"""`write`, Writer, and the way from a source to a committed output."""
