"""Holding a table against a schema. A cell is read as the schema says, or the file is refused."""
