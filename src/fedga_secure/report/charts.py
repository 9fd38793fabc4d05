"""Line and bar charts as inline SVG, so that a page needs no script and no other file."""

import math
from collections.abc import Callable, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31")
templates = Environment(
    loader=PackageLoader("fedga_secure.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_LEFT, _RIGHT, _TOP, _HEIGHT = 62, 500, 14, 200


def _ticks(low: float, high: float, smallest_step: float = 0) -> list[float]:
    """About five round numbers that enclose the range."""
    rough = max((high - low) / 6, smallest_step) or abs(high) / 6 or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return [step * n for n in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]


def lines(
    series: Mapping[str, Sequence[float]],
    label: Callable[[float], str] = "{:.4g}".format,
    *,
    floor: float | None = None,
) -> Markup:
    """Values by round. Those under `floor` are drawn on it."""
    values = [value for points in series.values() for value in points]
    across = _ticks(0, max(map(len, series.values())), 1)
    up = _ticks(min(values) if floor is None else floor, max(values))

    def x(round: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * round / across[-1]

    def y(value: float) -> float:
        return _TOP + _HEIGHT * min(1, (up[-1] - value) / (up[-1] - up[0]))

    paths = {
        name: " ".join(
            f"{x(at):.1f},{y(value):.1f}"
            for at, value in [*enumerate(points, 1), (len(points), points[-1])]
        )
        for name, points in series.items()
    }
    return Markup(
        templates.get_template("lines.svg").render(
            paths=paths,
            across=[(x(tick), f"{tick:g}") for tick in across],
            up=[(y(tick), label(tick)) for tick in up],
            colours=COLOURS,
        )
    )


def bars(
    values: Mapping[str, float], label: Callable[[float], str], *, log: bool = False
) -> Markup:
    """With `log`, lengths are logarithmic, for values that span orders of magnitude."""
    least = min((value for value in values.values() if value > 0), default=1)
    lengths = {n: math.log1p(2 * v / least) if log else v for n, v in values.items()}
    longest = max(lengths.values(), default=0) or 1
    rows = [(name, lengths[name] / longest, label(value)) for name, value in values.items()]
    return Markup(templates.get_template("bars.svg").render(rows=rows, colour=COLOURS[0]))
