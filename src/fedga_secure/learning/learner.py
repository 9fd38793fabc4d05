"""What a participant needs from its data."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from fedga_secure.errors import ConfigError

if TYPE_CHECKING:
    from torch import nn

MAX_METRICS = 1000


class Score(NamedTuple):
    loss: float  # lower is better; decides between candidates
    fitness: float  # higher is better; compared with target_fitness. NaN where it is undefined
    metrics: Mapping[str, float] = MappingProxyType({})  # by name, for the history


@runtime_checkable
class Learner(Protocol):
    """Pass objects like this to `train`, instead of datasets, to take over training and scoring."""

    @property
    def samples(self) -> int:
        """How many examples it trains on."""

    def train(self, model: "nn.Module", round: int) -> float | None:
        """Improve the model in place, and return the mean training loss if it is known.

        Torch's generator has been seeded for this site and round.
        """

    def score(self, model: "nn.Module") -> Score:
        """Judge the model on held-out data."""


def named_numbers(result: Any, source: str) -> dict[str, float]:
    """What a user's function measured. The first is the headline; a lone one is called "metric"."""
    named = result if isinstance(result, Mapping) else {"metric": result}
    try:
        numbers = {str(name): _number(value) for name, value in named.items()}
    except (TypeError, ValueError, RuntimeError):
        numbers = {}
    if not numbers:
        raise ConfigError(f"{source} must give a number or a dict of numbers, not {result!r:.80}")
    if odd := [name for name in numbers if not (0 < len(name) <= 64 and name.isprintable())]:
        raise ConfigError(f"{source} names a number {odd[0]!r:.80}; use 1 to 64 plain characters")
    if len(numbers) > MAX_METRICS:
        raise ConfigError(f"{source} gives {len(numbers):,} numbers; {MAX_METRICS:,} is the limit")
    return numbers


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)
