"""What a run leaves a site with."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from fedga_secure.genome.flat import Flat
from fedga_secure.genome.local import Values
from fedga_secure.learning import release
from fedga_secure.protocol.site.opening import Candidate
from fedga_secure.protocol.site.workspace import Models


@dataclass(frozen=True)
class Outcome:
    """The run's model, still encrypted, and its joint results."""

    model: Candidate
    pick: Candidate  # what this site would keep
    rounds: int
    bred_in: int  # the round that bred the model
    sigma: float  # of the release noise
    finished: bool  # or else it is the best, or the last, of a run that could not go on
    local: Values = field(default_factory=dict)  # the site's own tensors, with release noise
    results: Any = None  # what the site's evaluation returned
    evaluators: tuple[str, ...] = ()  # the sites whose tallies are in its sums
    why_no_results: str | None = None

    def release(self, candidate: Candidate, models: Models) -> nn.Module:
        """Decrypt into a new model, with release noise. This is the only way out of a run."""

        def decrypt(genome: Flat) -> None:
            candidate.key.open(candidate.encrypted, candidate.pedigree, genome, self.sigma)

        fresh = models.initial()
        return release.into(fresh, decrypt, self.sigma, self.local, worked=models.working)
