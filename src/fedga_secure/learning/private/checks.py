"""What the guarantee cannot cover is refused before round 1, each with its cure."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedga_secure.errors import ConfigError, describe
from fedga_secure.learning import modes
from fedga_secure.learning.generators import devices_of, seeded
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.private import isolation, losses
from fedga_secure.learning.private.gradients import PerSample, Source


def faults(model: nn.Module) -> Iterator[str]:
    """Yield what makes this model unfit for DP-SGD, as far as its layers show it."""
    kept_in_eval = modes.layers_kept_in_eval(model)
    for name, layer in model.named_modules():
        where = f"{name or 'the model'} ({type(layer).__name__})"
        is_tracking = getattr(layer, "track_running_stats", False)
        if (is_tracking or isinstance(layer, _BatchNorm)) and layer not in kept_in_eval:
            yield (
                f"{where} works with statistics of whole batches. Use GroupNorm or LayerNorm, "
                "which opacus.validators.ModuleValidator.fix(model) puts in its place, or freeze it"
            )
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
            yield f"{where} rescales the rows that the data looks up; leave out max_norm"
    trained = (each for each in model.parameters() if each.requires_grad)
    if coarse := {each.dtype for each in trained} - {torch.float32, torch.float64}:
        yield f"clipping is not exact in {coarse.pop()}; keep the trained weights in float32"


def try_out(model: nn.Module, objective: Objective, source: Source, rows: int = 1) -> bool:
    """Try a copy of the model on the first of the source's `rows`, and return whether vmap works.

    Raises ConfigError if the model or the loss cannot be trained sample by sample.
    """
    stand_in = isolation.stand_in(model)
    training = modes.training(stand_in, modes.layers_kept_in_eval(stand_in))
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
        if objective.task is None:  # the loss is the user's, or the model's own
            losses.check(stand_in, objective, source, rows)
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
