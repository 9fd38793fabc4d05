"""Agreeing on the initial model, so that no one site can choose it.

Chosen weights can make a round's sum show single rows. So each site holds the proposal against its
own copy, tensor by tensor. A tensor is accepted if the two agree. It is also accepted if the site's
own is a random draw that nobody seeded, and the proposal is the same kind of draw from the run's
public seed.
"""

import logging
import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from fedga_secure.crypto import release
from fedga_secure.genome.model import Genome
from fedga_secure.protocol import messages as m
from fedga_secure.settings.run import Settings

_ROUNDING = 2.0**-7  # relative: another site may hold the model in bf16
_SURE = 6.0  # standard errors, beyond which a difference is no accident
_FEW = 32  # values, which are too few to tell their spread by


@torch.no_grad()
def redraw(model: Genome, tensors: Collection[int], seed: int) -> None:
    """Draw these tensors again from the public seed, each with its own mean and spread."""
    for number, tensor in enumerate(model.tensors()):
        if number in tensors and (drawn := _drawn_entries(tensor)).any():
            values = tensor[drawn].double()
            is_centred = abs(_mean(values)) < _SURE * _spread(values) / math.sqrt(len(values))
            mean = 0.0 if is_centred or len(values) < _FEW else _mean(values)
            spread = _spread(values, around=mean)
            pattern = _pattern(seed, number, len(values))
            tensor[drawn] = (mean + spread * pattern).to(tensor)


def compare(own: Genome, proposed: Genome, settings: Settings, *, is_trained: bool) -> m.Compared:
    """Find the tensors of a proposal that this site does not accept.

    A copy that `is_trained` comes from an earlier run, and none of it may be drawn again.
    """
    noise = 12 * release.sigma(settings.max_weight, rounds=1000)  # of two sites' released copies
    differing, redrawn, can_redraw = [], [], True
    pairs = zip(own.names, own.tensors(), proposed.tensors(), strict=True)
    for number, (name, mine, theirs) in enumerate(pairs):
        mine, theirs = mine.cpu().float(), theirs.cpu().float()
        if torch.allclose(theirs, mine, rtol=_ROUNDING, atol=noise):
            continue
        drawn = _drawn_entries(mine)
        ours, others = mine[drawn].double(), theirs[drawn].double()
        is_open = (
            not is_trained
            and "running_" not in name
            and torch.allclose(theirs[~drawn], mine[~drawn], rtol=0, atol=noise)
            and _are_like_draws(ours, others)
        )
        if not (is_open and _follows(others, _pattern(settings.seed, number, len(ours)), noise)):
            differing.append(number)
            can_redraw &= is_open
        else:
            redrawn.append(name)
    if redrawn and not differing:
        logging.getLogger("fedga_secure").warning(
            "The sites' initial models differed in %d tensors, such as %r, as they do when nobody "
            "seeds them. Those were drawn again from the run's seed.",
            *(len(redrawn), redrawn[0]),
        )
    return m.Compared(differing=tuple(differing), can_redraw=can_redraw)


def _drawn_entries(tensor: Tensor) -> Tensor:
    """Zeros and ones were set on purpose, as in an embedding's padding or a forget gate's bias."""
    return (tensor != 0) & (tensor != 1)


def _pattern(seed: int, number: int, count: int) -> Tensor:
    """Uniform, with a mean of 0 and a spread of 1. numpy keeps a bit generator's stream stable."""
    words = np.random.PCG64([seed, number]).random_raw(count)
    return torch.from_numpy(((words >> 11) * 2.0**-52 - 1) * math.sqrt(3))


def _are_like_draws(own: Tensor, other: Tensor) -> bool:
    """Whether the site's own values look untrained, and the others could be another such draw."""
    if (count := len(own)) < _FEW:
        return count > 0 and float(other.abs().max()) <= max(1.75, 5 * float(own.abs().max()))
    luck, mean = _SURE / math.sqrt(count), _mean(own)
    spread, other_spread = _spread(own, mean), _spread(other, _mean(other))
    if not (spread and other_spread):
        return False
    scores, other_scores = (own - mean) / spread, (other - _mean(other)) / other_spread
    has_light_tails = _mean(scores**4) < 3 + math.sqrt(24) * luck  # training makes them heavy
    is_unrelated = abs(_mean(scores * other_scores)) < luck
    has_same_mean = abs(_mean(other) - mean) < 1.5 * luck * spread
    has_same_spread = abs(math.log(other_spread / spread)) < luck + 0.01
    return has_light_tails and is_unrelated and has_same_mean and has_same_spread


def _follows(values: Tensor, pattern: Tensor, noise: float) -> bool:
    """Whether the values are the pattern, scaled, and shifted only if they are far from zero."""
    parts = [pattern, torch.ones_like(pattern)] if len(values) >= _FEW else [pattern]
    design = torch.stack(parts, dim=1)
    spread, *shift = torch.linalg.solve(design.T @ design, design.T @ values).tolist()
    mean = shift[0] if shift else 0.0
    if abs(mean) < 0.5 * _SURE * spread / math.sqrt(len(values)):
        mean = 0.0
    return spread > 0 and torch.allclose(values, mean + spread * pattern, _ROUNDING, noise)


def _mean(values: Tensor) -> float:
    return float(values.mean())


def _spread(values: Tensor, around: float = 0.0) -> float:
    return math.sqrt(_mean((values - around) ** 2))
