"""Telling an untrained tensor's kind of random draw, and drawing it again from a public seed."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SURE = 6.0  # standard errors, beyond which a difference is no accident
_FEW = 32  # values, which are too few to tell anything by
_RUN = 8  # equal values in a row, which are no accident either


class Draw(NamedTuple):
    """How a tensor's values were drawn."""

    mean: float
    spread: float


def draw_of(tensor: Tensor) -> Draw | None:
    """Return how a tensor seems to have been drawn, or None if it looks trained or constant."""
    values = tensor[_is_drawn(tensor)].double()
    if not (count := len(values)) or not values.any():
        return None
    mean, luck = float(values.mean()), _SURE / math.sqrt(count)
    spread = _root_mean_square(values - mean)
    if count < _FEW or abs(mean) < luck * spread:
        mean, spread = 0.0, _root_mean_square(values)
    kurtosis = float((((values - mean) / spread) ** 4).mean())
    if count >= _FEW and not kurtosis < 3 + math.sqrt(24) * luck:  # training makes tails heavy
        return None
    return Draw(float(f"{mean:.3g}"), float(f"{spread:.3g}"))


def could_be(tensor: Tensor, draw: Draw) -> bool:
    """Tell whether a tensor could have come from this kind of draw."""
    if not (own := draw_of(tensor)):
        return False
    if (count := int(_is_drawn(tensor).sum())) < _FEW:
        return True
    luck = _SURE / math.sqrt(count)
    has_same_mean = abs(draw.mean - own.mean) < 1.5 * luck * own.spread + 0.01 * abs(own.mean)
    return has_same_mean and abs(math.log(draw.spread / own.spread)) < luck + 0.02


def are_related(one: Tensor, other: Tensor) -> bool:
    """Tell whether two tensors have a common origin, as copies that were trained apart do."""
    drawn = _is_drawn(one)
    if (count := int(drawn.sum())) < _FEW:
        return False
    correlation = torch.corrcoef(torch.stack([one[drawn], other[drawn]]).double())[0, 1]
    return bool(correlation > _SURE / math.sqrt(count))


def as_bytes(tensor: Tensor) -> bytes:
    """Return what equal copies share, in bf16 too. A few values could round alike by chance."""
    values = tensor if tensor.numel() < _FEW else tensor.bfloat16()
    return values.detach().float().numpy().tobytes()


@torch.no_grad()
def redraw(tensor: Tensor, draw: Draw, seed: list[int]) -> None:
    """Fill a tensor with uniform values that follow from the draw and the seed alone."""
    words = np.random.PCG64(seed).random_raw(tensor.numel())  # numpy keeps this stream stable
    values = draw.mean + draw.spread * math.sqrt(3) * ((words >> 11) * 2.0**-52 - 1)
    drawn = torch.from_numpy(values).view(tensor.shape).to(tensor)
    tensor.copy_(torch.where(_is_drawn(tensor), drawn, tensor))


def _is_drawn(tensor: Tensor) -> Tensor:
    """Runs of equal values were set on purpose, as in an embedding's padding or a gate's bias."""
    values, lengths = tensor.flatten().unique_consecutive(return_counts=True)
    is_short = lengths < torch.where(values == 0, 2, _RUN)  # two zeros are no accident either
    is_drawn: Tensor = is_short.repeat_interleave(lengths)
    return is_drawn.view(tensor.shape)


def _root_mean_square(values: Tensor) -> float:
    return math.sqrt(float(values.square().mean()))
