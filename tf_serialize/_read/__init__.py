"""Reader, `read` and Schema."""
