"""Making the model that leaves a run, with no trace of an exact decryption.

A CKKS ciphertext and its exact decryption give away the key. The working model has held exact
decryptions, and any part of it may still show them: a pruned layer's cached weight, a gradient, a
buffer or a plain attribute. So it never leaves. The result is put into a model that was newly
built, and whatever training has changed gets noise on its way in.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fedga_secure.crypto import release
from fedga_secure.genome.flat import Flat
from fedga_secure.genome.layout import GENE_SIZE
from fedga_secure.genome.local import Values, personalise
from fedga_secure.genome.model import Genome
from fedga_secure.learning import models


def into(
    fresh: nn.Module,
    decrypt: Callable[[Flat], None],
    sigma: float,
    local: Values,
    *,
    worked: nn.Module | None = None,
) -> nn.Module:
    """Fill a newly built model with a run's result, and return it in eval mode.

    Args:
        fresh: The initial model. It must not be the working model, or a copy of that.
        decrypt: Writes the shared tensors, with release noise on the weights.
        sigma: The standard deviation of that noise, or 0 for an exact scheme.
        local: The site's local tensors, as `blurred` gave them.
        worked: The working model. Only its single counters and flags are taken over.
    """
    genome = Genome(fresh, workspace=True, local=local)
    shared = {name: each for name, each in fresh.named_buffers() if name in genome.names}
    initial = {name: each.clone() for name, each in shared.items()}
    decrypt(genome)
    # A buffer decrypts without error, but training may have filled it from the weights.
    personalise(fresh, blurred(shared, initial, sigma))
    if worked is not None:
        personalise(fresh, _counters_and_flags(worked))
    personalise(fresh, local)
    models.refresh_cached_weights(fresh.eval())
    return fresh


def blurred(tensors: Values, initial: Values, sigma: float) -> Values:
    """Return the tensors with release noise, except those that still have their initial values.

    Call it once for the same values, or the noise could be averaged out. Integers stay exact.
    """

    def released(name: str, tensor: Tensor) -> Tensor:
        is_fractional = tensor.is_floating_point() or tensor.is_complex()
        if not sigma or not is_fractional or torch.equal(tensor.cpu(), initial[name].cpu()):
            return tensor
        return _with_noise(tensor.detach(), sigma)

    return {name: released(name, tensor) for name, tensor in tensors.items()}


def _with_noise(tensor: Tensor, sigma: float) -> Tensor:
    if tensor.is_complex():
        return torch.complex(_with_noise(tensor.real, sigma), _with_noise(tensor.imag, sigma))
    exact = tensor.cpu().double().flatten().numpy()
    rows = np.pad(exact, (0, -len(exact) % GENE_SIZE)).reshape(-1, GENE_SIZE)
    noisy = release.blurred(rows, sigma).ravel()[: len(exact)]
    if (exact >= 0).all():  # a variance must not turn negative
        noisy = abs(noisy)
    return torch.from_numpy(noisy).to(tensor).view(tensor.shape)


def _counters_and_flags(model: nn.Module) -> Mapping[str, Tensor]:
    """Such as whether a layer has been initialised. One whole number tells nothing of the key."""
    saved = model.state_dict().keys()
    return {
        name: buffer
        for name, buffer in model.named_buffers()
        if name in saved
        and buffer.numel() == 1
        and not (buffer.is_floating_point() or buffer.is_complex() or buffer.is_sparse)
    }
