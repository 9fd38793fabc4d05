"""What a participant needs from its data."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import nn


class Score(NamedTuple):
    loss: float  # lower is better; decides picks and strikes
    fitness: float  # higher is better; reported, and compared with target_fitness


@runtime_checkable
class Learner(Protocol):
    """Pass objects like this to `train`, instead of datasets, to take over training and scoring."""

    @property
    def samples(self) -> int:
        """How many examples it trains on."""

    def train(self, model: "nn.Module", round: int) -> None:
        """Improve the model in place. Torch's generator has been seeded for this site and round."""

    def score(self, model: "nn.Module") -> Score:
        """Judge the model on held-out data."""
