"""TFRecord files: their layout, and how they are committed, found, checked and read."""
