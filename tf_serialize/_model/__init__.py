"""What records hold: features, their columns, and the schema's JSON. It needs only NumPy."""
