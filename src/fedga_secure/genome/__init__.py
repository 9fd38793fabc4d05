"""A model as a flat sequence of genes."""
