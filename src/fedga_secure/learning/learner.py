"""What a participant needs from its data."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from fedga_secure.errors import ConfigError

if TYPE_CHECKING:
    from torch import nn

MAX_METRICS = 1000


class Score(NamedTuple):
    """How good a model is on one site's held-out data. `Learner.score` returns it.

    Args:
        loss: Lower is better. It decides between candidates, and must be finite.
        fitness: Higher is better. It is compared with `target_fitness`. It is NaN if undefined.
        metrics: More numbers by name, for the history.

    Example:
        Score(loss=0.41, fitness=0.87, metrics={"recall": 0.79})
    """

    loss: float
    fitness: float
    metrics: Mapping[str, float] = MappingProxyType({})


@runtime_checkable
class Learner(Protocol):
    """A site's own way to train and score. Give one to `train` or `join` in place of a dataset.

    Any object with `samples`, `train` and `score` will do; it need not inherit from this class. Of
    the `Training` settings, only `local` applies to it. It cannot be used with `Privacy`.

    Example:
        class Site:
            def __init__(self, training, held_out):  # each is a pair of tensors
                self.training, self.held_out = training, held_out
                self.samples = len(training[0])

            def train(self, model, round):
                x, y = self.training
                optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
                torch.nn.functional.mse_loss(model(x), y).backward()
                optimizer.step()

            def score(self, model):
                x, y = self.held_out
                loss = torch.nn.functional.mse_loss(model(x), y).item()
                return Score(loss, fitness=-loss)
    """

    @property
    def samples(self) -> int:
        """How many samples it trains on, which is its weight in a mean of models."""

    def train(self, model: "nn.Module", round: int) -> float | None:
        """Improve the model in place, and return the mean training loss if it is known.

        It may be called for several candidates in one round. The generators of torch, numpy and
        Python have been seeded for this site and round.

        Args:
            model: The candidate, in training mode. Hooks added to it are removed afterwards.
            round: The round's number, from 1.
        """

    def score(self, model: "nn.Module") -> Score:
        """Judge the model, which is in eval mode, on data that it did not train on."""


def named_numbers(result: Any, source: str) -> dict[str, float]:
    """Return what a user's function measured, by name. A lone number is called "metric".

    Raises ConfigError, naming `source`, for anything but a number or a dict of numbers.
    """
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
