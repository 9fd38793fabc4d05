"""Training and eval mode, such that what the user froze stays frozen."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn


def layers_kept_in_eval(model: nn.Module) -> list[nn.Module]:
    """Return the layers that stay in eval mode while the model trains, judged by how it is now.

    Eval mode alone says little, as pretrained models come that way. A layer stays if it lies in a
    frozen part and is in eval mode or keeps running statistics; or if it keeps running statistics
    and was singled out for eval mode.
    """
    kept_in_eval = []

    def visit(parent: nn.Module, parent_frozen: bool) -> None:
        for layer in parent.children():
            trainable = [parameter.requires_grad for parameter in layer.parameters()]
            frozen = not any(trainable) if trainable else parent_frozen
            if getattr(layer, "track_running_stats", False):
                if frozen or (parent.training and not layer.training):
                    kept_in_eval.append(layer)
            elif frozen and not layer.training and not _backward_needs_training_mode(layer):
                kept_in_eval.append(layer)
            visit(layer, frozen)

    visit(model, parent_frozen=False)
    return kept_in_eval


def _backward_needs_training_mode(layer: nn.Module) -> bool:
    """cuDNN's recurrent layers, and Hugging Face's gradient checkpointing."""
    return isinstance(layer, nn.RNNBase) or getattr(layer, "gradient_checkpointing", False)


@contextmanager
def training(model: nn.Module, kept_in_eval: Iterable[nn.Module]) -> Iterator[None]:
    """Put all other layers in training mode, and restore every layer's mode afterwards."""
    with _modes_restored(model):
        model.train()
        for layer in kept_in_eval:
            layer.training = False
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode, and restore every layer's mode afterwards."""
    with _modes_restored(model):
        model.eval()
        yield


@contextmanager
def _modes_restored(model: nn.Module) -> Iterator[None]:
    before = {layer: layer.training for layer in model.modules()}
    try:
        yield
    finally:
        model.train(before[model])  # a model's own `train` may do more than set the flags
        for layer, mode in before.items():
            if layer.training != mode:
                layer.training = mode
