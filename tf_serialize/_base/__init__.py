"""Small helpers: messages, optional imports, read-ahead and the progress bar."""
