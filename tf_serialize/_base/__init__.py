"""Messages, optional imports and the progress bar."""
