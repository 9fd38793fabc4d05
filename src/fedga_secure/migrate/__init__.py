"""Reading what earlier releases stored. Nothing here is needed by a run that began on this one.

A stopped run of any earlier release goes on in one way. Its checkpoint gives the history so far and
one encrypted model (`checkpoint.py`). A new run is founded under a new key, and its invitation
carries that model. Each site opens it with the old key, and takes it as its initial model
(`stopped_run.py`). A new protocol needs only a reader for the last one's checkpoint and models.
"""
