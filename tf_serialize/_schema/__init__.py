"""One description of the data, for writing and for parsing."""
