"""Drivers: they move messages between the state machines, and keep the output folder."""
