"""How figures are counted: exactly or with noise, by one party or by several."""

from dataclasses import dataclass, field

from fedga_secure.analyses.metrics.grid import CELLS, Grid, fitted_grid, fixed_grid, own_grid
from fedga_secure.analyses.sums import Analysis
from fedga_secure.arrays import Floats
from fedga_secure.disclosure.counting import Counting, ExactCounting


@dataclass(frozen=True)
class Method:
    """With a noisy `counting`, only the figures that one stage of counts gives are worked out."""

    min_people: int  # in a step of a curve; a dot of a plot has twice as many
    counting: Counting = field(default_factory=ExactCounting)
    cells: int = CELLS  # of a grid of scores
    is_alone: bool = False  # one party has all the rows

    @property
    def people_in_a_dot(self) -> int:
        """The fewest people behind a dot of a plot."""
        return 2 * self.min_people

    def grid(self, scores: Floats, cut: float = 0.0) -> Analysis[Grid]:
        """Return the cells in which to count these log-odds. One of them starts at `cut`."""
        if not self.counting.is_exact:
            return fixed_grid(cut, self.cells)
        if self.is_alone:
            return own_grid(scores).cut_at(cut)
        return (yield from fitted_grid(scores, self.cells)).cut_at(cut)
