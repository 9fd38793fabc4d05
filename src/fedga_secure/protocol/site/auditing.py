"""A site's part in the audit of the bound (`evolution/bounding.py`).

Its claim is one number about its own update, and forged folds would choose which. So it answers one
audit in a round, and only once its group's sum can be opened.
"""

from collections.abc import Sequence

import numpy as np

from fedga_secure.aggregation.contributor import Sent
from fedga_secure.aggregation.group_rule import WHOLE
from fedga_secure.aggregation.messages import Label
from fedga_secure.crypto import folds
from fedga_secure.errors import RefusedError
from fedga_secure.evolution.bounding import Bound
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.records import timed
from fedga_secure.protocol.site.opening import Opener
from fedga_secure.protocol.site.updates import Update
from fedga_secure.storage import Blob


def answer(
    audit: m.Audit, blobs: Sequence[Blob], round: int, sent: Sent, update: Update, opener: Opener
) -> m.Audited:
    """Measure each group's update, and the site's own along its group's."""
    bound = sent.collect.bound
    if not bound or audit.sums[0] != sent.label or len(blobs) != len(audit.sums):
        raise RefusedError("the audit is not of this site's last upload")
    if len(set(audit.sums)) < len(audit.sums):
        raise RefusedError("the audit lists a sum twice")

    seconds: m.Seconds = {}
    with timed(seconds, "decrypt"):
        first = folds.of_values(update.first, update.layout, audit.seed)
        own = folds.of_values(update.uploaded, update.layout, audit.seed) - first
        groups = [
            opener.fold(round, label, blob, audit.seed) - first
            for label, blob in zip(audit.sums, blobs, strict=True)
        ]
        lengths = [float(np.linalg.norm(each)) for each in groups]
        claim = float(own @ groups[0]) / lengths[0] if lengths[0] else 0.0

    def in_units(length: float, label: Label) -> int:
        unit = Bound.of_group(bound, update.error, label.share / WHOLE).unit
        return int(np.clip(np.rint(length / unit), -m.MAX_UNITS, m.MAX_UNITS))

    return m.Audited(
        claim=in_units(claim, sent.label),
        lengths=tuple(map(in_units, lengths, audit.sums)),
        seconds=seconds,
    )
