"""One interface to files, on a local disk and through fsspec."""
