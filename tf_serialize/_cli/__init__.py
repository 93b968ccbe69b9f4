"""The commands of `tf-serialize`. _tf_serialize_main.py parses their arguments."""
