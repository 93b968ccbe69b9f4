"""What is stored beside the records: manifests, lists of splits and indexes."""
