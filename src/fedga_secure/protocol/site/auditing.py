"""A site's part in the audit of the bound (`evolution/bounding.py`).

Its claim is one number about its own update, so there is one audit for each upload at most.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedga_secure.crypto import folds
from fedga_secure.errors import RefusedError
from fedga_secure.evolution.bounding import Bound
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import GroupSum
from fedga_secure.protocol.records import timed
from fedga_secure.protocol.site.opening import Opener
from fedga_secure.protocol.site.updates import Update
from fedga_secure.storage import Blob


class Sent(NamedTuple):
    group: GroupSum
    update: Update
    bound: Bound


def testify(sent: Sent | None, audit: m.Audit, blobs: Sequence[Blob], opener: Opener) -> m.Audited:
    if not sent or sent.group not in audit.sums or len(blobs) != len(audit.sums):
        raise RefusedError("the audit is not of this site's last upload")
    if any(total.request != sent.group.request for total in audit.sums):
        raise RefusedError("the audit mixes the sums of different rounds")
    if len(set(names := [name for total in audit.sums for name in total.names])) < len(names):
        raise RefusedError("the audit lists a site twice")
    seconds: m.Seconds = {}
    with timed(seconds, "decrypt"):
        update, unit = sent.update, sent.bound.unit
        first, own = (
            folds.of_values(values, update.layout, audit.seed)
            for values in (update.first, update.uploaded)
        )
        pairs = zip(audit.sums, blobs, strict=True)
        groups = np.array([opener.fold(*pair, audit.seed) for pair in pairs]) - first
        lengths, at = np.linalg.norm(groups, axis=1), audit.sums.index(sent.group)
        claim = (own - first) @ groups[at] / lengths[at] if lengths[at] else 0

    def in_units(length: float) -> int:
        return max(-m.MAX_UNITS, min(m.MAX_UNITS, round(length / unit)))

    return m.Audited(claim=in_units(claim), lengths=tuple(map(in_units, lengths)), seconds=seconds)
