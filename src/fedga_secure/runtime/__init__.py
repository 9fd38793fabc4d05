"""Running a federation: one Coordinator and its Sites, in one process or over a network.

`protocol/` decides what is said. This package moves the messages, and keeps the output folders.
"""
