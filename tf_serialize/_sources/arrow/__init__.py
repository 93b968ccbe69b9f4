"""Arrow data, from memory and from files. Importing these modules needs pyarrow."""
