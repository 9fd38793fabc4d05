"""The tensors that each site keeps to itself."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from fedga_secure.errors import ConfigError

Values = Mapping[str, Tensor]


def local_tensors(model: nn.Module, patterns: Sequence[str] | None) -> dict[str, Tensor]:
    """Return the trainable parameters and the buffers that a pattern matches, by name.

    A pattern may match a tensor's name, or the name or class of a layer that holds it. A tied
    tensor is local under all its names if it is under one.
    """
    if not patterns:
        return {}
    labelled = list(_labelled(model))
    chosen: set[Tensor] = set()
    for pattern in patterns:
        found = {tensor for label, tensor in labelled if fnmatchcase(label, pattern)}
        if not found:
            layers = ", ".join(f"{n} ({type(each).__name__})" for n, each in model.named_children())
            raise ConfigError(
                f"training.local: {pattern!r} matches no tensor, layer or class of layer; "
                f"the model's top layers are {layers[:300] or 'none'}"
            )
        chosen |= found
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if chosen.issuperset(trainable.values()):
        raise ConfigError("training.local matches every trainable parameter, so none is shared")
    saved = model.state_dict().keys()
    buffers = {n: b for n, b in model.named_buffers() if n in saved and not b.is_sparse}
    local = {name: tensor for name, tensor in (trainable | buffers).items() if tensor in chosen}
    if not local:
        raise ConfigError("training.local matches only frozen parameters, which never travel")
    return local


@torch.no_grad()
def personalise(model: nn.Module, values: Values) -> nn.Module:
    """Copy these values into the model's tensors of the same names, and return the model."""
    state = model.state_dict() if values else {}
    for name, value in values.items():
        state[name].copy_(value)
    return model


def _labelled(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from model.named_parameters(remove_duplicate=False)
    yield from model.named_buffers(remove_duplicate=False)
    for name, layer in model.named_modules(remove_duplicate=False):
        if layer is model:
            continue
        for tensor in (*layer.parameters(), *layer.buffers()):
            yield name, tensor
            yield type(layer).__name__, tensor
