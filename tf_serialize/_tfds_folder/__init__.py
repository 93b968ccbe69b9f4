"""Reads what TensorFlow Datasets has written, without TensorFlow or TFDS."""
