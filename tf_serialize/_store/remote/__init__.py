"""Object stores and the other file systems of fsspec."""
