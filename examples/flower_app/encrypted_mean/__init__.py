"""Encrypted averaging of numpy arrays in a stock Flower app."""
