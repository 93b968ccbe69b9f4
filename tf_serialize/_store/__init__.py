"""TFRecord files: how they are named, found, checked and committed."""
