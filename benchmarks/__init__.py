"""Speed and memory beside the other ways to write TFRecords. `make bench` runs it."""
