"""Renamed to snapshots.py."""

from fedga_secure.genome import snapshots
from fedga_secure.genome.snapshots import chunks as chunks

Copy = snapshots.Snapshot
Between = snapshots.Interpolated


class Shelf(snapshots.SnapshotStore):
    room = snapshots.SnapshotStore.reserve
    put = snapshots.SnapshotStore.save
    lend = snapshots.SnapshotStore.borrow
