"""Learners that need sums over all sites' data. The sites learn the sums, and nobody their parts.

Sums are made in stages, so that one can depend on those before it. All sites must ask for the same
stages, so a tally's length and bits may depend only on the settings and on earlier sums.

Sums are exact. Tally counts, or numbers whose every bit depends on many rows: a sum of a few
numbers with known structure, such as exact squares, can be solved for each of them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from fedga_secure.analyses.tallies import Sums, Tally

if TYPE_CHECKING:
    from torch import nn

MAX_STAGES = 15  # before training
MAX_EVALUATION_STAGES = 14


@runtime_checkable
class Pooling(Protocol):
    """Needs sums before it can train. A site that joins late is given them, and adds nothing."""

    def tally(self, pooled: Sequence[Sums]) -> Tally | None:
        """This site's part of the next stage, or None if `pooled` is all that it needs."""

    def prepare(self, pooled: Sequence[Sums]) -> None: ...


@runtime_checkable
class Evaluating(Protocol):
    """Judges the final model together with the other sites."""

    def evaluate(self, model: "nn.Module", pooled: Sequence[Sums]) -> Tally | None:
        """This site's part of the next stage, or None if `pooled` is all that it needs."""
