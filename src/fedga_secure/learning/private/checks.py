"""What the guarantee cannot cover is refused before round 1, each with the way out."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedga_secure.errors import ConfigError, describe
from fedga_secure.learning import modes
from fedga_secure.learning.generators import devices_of, seeded
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.private import isolation
from fedga_secure.learning.private.gradients import PerSample, Source


def faults(model: nn.Module) -> Iterator[str]:
    resting = modes.resting_layers(model)
    for name, layer in model.named_modules():
        where = f"{name or 'the model'} ({type(layer).__name__})"
        is_tracking = getattr(layer, "track_running_stats", False)
        if (is_tracking or isinstance(layer, _BatchNorm)) and layer not in resting:
            yield (
                f"{where} works with statistics of whole batches. Use GroupNorm or LayerNorm, "
                "which opacus.validators.ModuleValidator.fix(model) puts in its place, or freeze it"
            )
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
            yield f"{where} rescales the rows that the data looks up; leave out max_norm"
    trained = (each for each in model.parameters() if each.requires_grad)
    if coarse := {each.dtype for each in trained} - {torch.float32, torch.float64}:
        yield f"clipping is not exact in {coarse.pop()}; keep the trained weights in float32"


def try_out(model: nn.Module, objective: Objective, source: Source) -> bool:
    """Whether the model runs under vmap. Raises if it cannot be trained sample by sample."""
    stand_in = isolation.stand_in(model)
    training = modes.training(stand_in, modes.resting_layers(stand_in))
    with seeded(0, devices_of(model)), training, torch.enable_grad():
        try:
            objective.step(stand_in, source.alone(0))
            gradients = PerSample(model, stand_in, objective, source)
            gradients.alone(np.array([0]))
        except Exception as error:
            cause = describe(error)
            raise ConfigError(
                f"the model and the loss must take a batch of one ({cause})"
            ) from error
        if changed := _changed(model, stand_in):
            raise ConfigError(
                f"the forward pass changes {changed!r}, which privacy would have to undo after "
                "every sample; make it a parameter that gradients train, or keep it fixed"
            )
        try:
            gradients.together(np.array([0, 0]))
        except Exception:
            return False
    return True


def _changed(before: nn.Module, after: nn.Module) -> str | None:
    tensors = [dict([*each.named_parameters(), *each.named_buffers()]) for each in (before, after)]
    for name, old in tensors[0].items():
        new = tensors[1][name]
        if new is not old and not torch.equal(old.to_dense(), new.to_dense()):
            return name
    return None
