"""Refusing a candidate that honest updates could not have reached from the last one.

A server with the run key can forge any model. This makes it go there in small steps, each of which
the sites score. It applies where updates are bounded, since only there is their length known.
"""

from dataclasses import dataclass

import numpy as np

from fedga_secure.aggregation.contributor import Sent
from fedga_secure.arrays import Floats
from fedga_secure.errors import RefusedError
from fedga_secure.recipe import MAX_GAIN

_MARGIN = 2.0  # for measuring on folds, and for what the audit lets through
_FASTER = 20.0  # the others' updates may be so much longer than this site's, for as many samples
_ALWAYS = 0.5  # of the last model's own length: so much change never looks like another model


@dataclass
class Reach:
    """What a site remembers of the model's path. After a restart it begins anew."""

    round: int = 0  # that bred the last candidate
    last: Floats | None = None  # its fold
    step: float = 0.0  # how far that was from the one before, which momentum may repeat
    longest: float = 0.0  # of this site's own updates
    bound: float | None = None  # on an honest update, as far as the site believes the server

    def note_upload(self, sent: Sent, length: float) -> None:
        """Take in the bound of a round in which the site's own update had this length."""
        self.longest = max(self.longest, length)
        if sent.collect.bound and self.longest:
            typical = 1 / (len(sent.collect.members) * sent.weight)
            self.bound = min(sent.collect.bound, _FASTER * max(1, typical) * self.longest)

    def check(self, round: int, fold: Floats, mutation: float) -> None:
        """Refuse a candidate of this round, which has had a mutation of this length."""
        if self.last is None or self.bound is None:
            return
        rounds = max(1, round - self.round)
        honest = _MARGIN * rounds**2 * (MAX_GAIN * self.bound + self.step + mutation)
        if _length(fold - self.last) > max(honest, _ALWAYS * _length(self.last)):
            raise RefusedError(
                "the candidate is much further from the last one than honest updates could take it"
            )

    def advance(self, round: int, fold: Floats) -> None:
        """Take in a round's first candidate."""
        if self.last is not None and round != self.round:
            self.step = _length(fold - self.last)
        self.round, self.last = round, fold


def _length(fold: Floats) -> float:
    return float(np.linalg.norm(fold))
