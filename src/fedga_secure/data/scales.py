"""What is known of one column of numbers over all sites, and placing values against it."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedga_secure.data.quantiles import Histogram, wild_beyond
from fedga_secure.recipe import Floats
from fedga_secure.records import Record

MOST_EDGES = 33
_FEW_QUANTILES = 8  # these understate the spread
_FAR = 5  # standard deviations
_FEWEST_TO_COMPARE = 10


class Scale(Record):
    """Every figure follows from `Histogram`'s quantiles and rough range, and so from crowds."""

    mean: float = 0.0
    spread: float = Field(0.0, ge=0)  # zero where it is unknown, or all values are alike
    edges: tuple[float, ...] = ()  # distinct quantiles
    span: float = Field(0.0, ge=0)  # of all but the most extreme values

    @classmethod
    def of(cls, histogram: Histogram) -> Self:
        quantiles, rough = histogram.quantiles(), histogram.rough_range()
        if not len(quantiles):
            return cls()
        # Thinned only once they are distinct, so that a column of mostly zeros keeps its detail.
        edges = np.unique(quantiles)
        kept = np.linspace(0, len(edges) - 1, min(len(edges), MOST_EDGES)).round().astype(int)
        spread = float(quantiles.std()) if len(edges) > 1 else rough
        if len(quantiles) < _FEW_QUANTILES:
            spread = max(spread, rough / 3)
        return cls(
            mean=float(quantiles.mean() if len(edges) > 1 else edges[0]),
            spread=spread,
            edges=tuple(edges[kept].tolist()),
            span=max(float(np.ptp(edges)), rough),
        )

    @property
    def unit(self) -> float:
        return self.spread or 1.0

    @property
    def tame(self) -> tuple[float, float]:
        """Values outside these limits are read as missing."""
        if not (self.span and self.edges):
            return -np.inf, np.inf
        reach = wild_beyond(self.span, len(self.edges))
        return self.edges[0] - reach, self.edges[-1] + reach

    def ranks(self, values: Floats) -> Floats:
        """From 0 at the first edge to 1 at the last."""
        edges = self.edges or (self.mean,)
        return np.interp(values, edges, np.arange(len(edges))) / max(1, len(edges) - 1)

    def is_far(self, values: Floats) -> NDArray[np.bool_]:
        edges = self.edges or (self.mean,)
        reach = np.maximum(edges[0] - values, values - edges[-1])
        return (reach > self.span) & (np.abs(values - self.mean) > _FAR * self.unit)

    def mismatch(self, own: Floats) -> str | None:
        """How one site's values are at odds with everyone's, if they are."""
        if len(own) < _FEWEST_TO_COMPARE or len(self.edges) < 5:
            return None
        low, first, median, third, high = np.quantile(own, [0.05, 0.25, 0.5, 0.75, 0.95])
        middle = self.edges[len(self.edges) // 2]
        if low <= self.mean <= high or low <= middle <= high:
            return None
        if abs(median - middle) <= 3 * (third - first) or (low < high and first == third):
            return None
        return f"is typically {median:.4g} here, but {middle:.4g} over all sites"
