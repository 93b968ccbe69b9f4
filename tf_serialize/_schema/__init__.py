"""Features, their keys, their JSON, and the rule for joining two of them."""
