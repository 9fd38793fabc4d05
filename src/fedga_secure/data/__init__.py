"""People's files, turned into tensors and back into labels."""
