"""What is known of one column of numbers over all sites, and placing values against it."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedga_secure.arrays import Floats
from fedga_secure.data.quantiles import Histogram, wild_beyond
from fedga_secure.records import Record

MOST_EDGES = 65
_FEW_QUANTILES = 8  # these understate the spread
_FAR = 5  # standard deviations
_FEWEST_TO_COMPARE = 10
_OTHER_UNIT = 1.8  # times; pounds and kilograms are among the closest


class Scale(Record):
    """Every figure follows from `Histogram`'s quantiles and rough range, and so from crowds."""

    mean: float = 0.0
    spread: float = Field(0.0, ge=0)  # zero where it is unknown, or all values are alike
    median: float | None = None
    edges: tuple[float, ...] = ()  # distinct quantiles
    span: float = Field(0.0, ge=0)  # of all but the most extreme values
    floor: float | None = None  # codes such as -9 lie below
    ceiling: float | None = None  # and codes such as 999 above

    @classmethod
    def of(cls, histogram: Histogram) -> Self:
        quantiles, rough = histogram.quantiles(), histogram.rough_range()
        if not len(quantiles):
            return cls()
        # Thinned only once they are distinct, so that a column of mostly zeros keeps its detail.
        edges = np.unique(quantiles)
        kept = np.linspace(0, len(edges) - 1, min(len(edges), MOST_EDGES)).round().astype(int)
        edges = _blurred(edges[kept])
        spread = float(quantiles.std()) if len(edges) > 1 else rough
        if len(quantiles) < _FEW_QUANTILES:
            spread = max(spread, rough / 3)
        return cls(
            mean=float(quantiles.mean() if len(edges) > 1 else edges[0]),
            spread=spread,
            median=float(edges[np.abs(edges - np.median(quantiles)).argmin()]),
            edges=tuple(edges.tolist()),
            span=max(float(np.ptp(edges)), rough),
            floor=histogram.floor,
            ceiling=histogram.ceiling,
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
        low = self.edges[0] - reach if self.floor is None else self.floor
        return low, self.edges[-1] + reach if self.ceiling is None else self.ceiling

    def ranks(self, values: Floats) -> Floats:
        """From 0 at the first edge to 1 at the last."""
        edges = self.edges or (self.mean,)
        return np.interp(values, edges, np.arange(len(edges))) / max(1, len(edges) - 1)

    def is_far(self, values: Floats) -> NDArray[np.bool_]:
        edges = self.edges or (self.mean,)
        reach = np.maximum(edges[0] - values, values - edges[-1])
        low, high = self.tame
        is_far = (reach > self.span) & (np.abs(values - self.mean) > _FAR * self.unit)
        return is_far | (values < low) | (values > high)

    def mismatch(self, own: Floats) -> str | None:
        """How one site's values are at odds with everyone's, if they are."""
        if len(own) < _FEWEST_TO_COMPARE or len(self.edges) < 5 or self.median is None:
            return None
        low, first, median, third, high = np.quantile(own, [0.05, 0.25, 0.5, 0.75, 0.95])
        is_mostly_one_value = low < high and first == third
        if low <= self.median <= high or is_mostly_one_value:
            return None
        smaller, larger = sorted([median, self.median])
        if larger - smaller > 3 * (third - first) or 0 < _OTHER_UNIT * smaller < larger:
            return f"is typically {median:.4g} here, but {self.median:.4g} over all sites"
        return None


def _blurred(edges: Floats) -> Floats:
    """No more digits than set an edge apart from its neighbours. Where nothing says whose a row
    is, a crowd of rows may be one person's."""
    if len(edges) < 2:
        return edges
    digits = [-math.floor(math.log10(gap)) for gap in np.gradient(edges)]
    rounded = np.unique(list(map(round, edges.tolist(), digits)))
    return rounded if len(rounded) > 1 else edges
