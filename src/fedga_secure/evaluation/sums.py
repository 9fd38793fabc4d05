"""Calculations that need only sums over all sites.

Such a calculation is a generator. At each stage it yields arrays made from its own site's rows, and
is sent their sums. The same generator runs at a site alone, for all sites in one process, and
across a network, where each stage becomes a masked tally.
"""

from collections.abc import Generator, Iterable, Mapping, Sequence
from itertools import islice
from random import SystemRandom
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedga_secure.protocol.tallies import Sums, Tally

T = TypeVar("T")
K = TypeVar("K")
Stage = list[NDArray[Any]]
Summing = Generator[Stage, Stage, T]

_BITS = 38  # in a digit: the most that fits two of a ciphertext's values, for up to 15 sites
_INTEGER_DIGITS, _REAL_DIGITS = 1, 3
_REAL_ONE, _REAL_LIMIT = 2.0**46, 2.0**67  # reals travel in fixed point
BLUR = 1e-5  # relative, and so below the digits that a report shows


def together(parts: Mapping[K, Summing[Any]]) -> Summing[dict[K, Any]]:
    """Several calculations side by side, in as many stages as the longest needs."""
    results = {}
    answers: dict[K, Any] = dict.fromkeys(parts)
    while True:
        asked = {}
        for name, answer in answers.items():
            try:
                asked[name] = parts[name].send(answer)
            except StopIteration as end:
                results[name] = end.value
        if not asked:
            return {name: results[name] for name in parts}
        sums = iter((yield [array for stage in asked.values() for array in stage]))
        answers = {name: list(islice(sums, len(stage))) for name, stage in asked.items()}


def add_up(sites: Iterable[Summing[T]]) -> T:
    """The result for sites that are all in this process."""
    running = list(sites)
    sums: Any = None
    while True:
        stages, results = [], list[T]()
        for site in running:
            try:
                stages.append(site.send(sums))
            except StopIteration as end:
                results.append(end.value)
        if results:
            return results[0]
        sums = [np.sum(arrays, axis=0) for arrays in zip(*stages, strict=True)]


def advance(site: Summing[T], pooled: Sequence[Sums]) -> Tally | T:
    """A site's next tally after the stages that are `pooled`, or the result if none is left."""
    try:
        stage = next(site)
        for sums in pooled:
            stage = site.send(_from_digits(sums, like=stage))
    except StopIteration as end:
        result: T = end.value
        return result
    return Tally([digit for array in stage for digit in _digits(array)], _BITS)


def _digits(array: NDArray[Any]) -> list[int]:
    """Lowest first, each with its number's sign. Sums of digits are the digits of the sum."""
    count = _INTEGER_DIGITS
    if array.dtype.kind == "f":
        fixed = _blurred(array).clip(-_REAL_LIMIT, _REAL_LIMIT) * _REAL_ONE
        array, count = np.rint(fixed), _REAL_DIGITS
    return [
        (abs(number) >> _BITS * at) % (1 << _BITS) * (-1 if number < 0 else 1)
        for number in map(int, array.ravel().tolist())
        for at in range(count)
    ]


def _blurred(reals: NDArray[Any]) -> NDArray[Any]:
    """The last bits of an exact sum could be solved for its parts. Whole counts have none."""
    chance = SystemRandom()
    noise = np.reshape([chance.uniform(-BLUR, BLUR) for _ in reals.flat], reals.shape)
    return np.where(reals == np.rint(reals), reals, reals * (1 + noise))


def _from_digits(sums: Sums, like: Stage) -> Stage:
    digits, arrays = iter(sums), []
    for array in like:
        real = array.dtype.kind == "f"
        count = _REAL_DIGITS if real else _INTEGER_DIGITS
        numbers = [sum(next(digits) << _BITS * at for at in range(count)) for _ in array.flat]
        values = np.array(numbers, float) / _REAL_ONE if real else np.array(numbers, np.int64)
        arrays.append(values.reshape(array.shape))
    return arrays
