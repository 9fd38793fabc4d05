"""Training and eval mode, such that what the user froze stays frozen."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn


def resting_layers(model: nn.Module) -> list[nn.Module]:
    """The layers that stay in eval mode while the model trains, judged by how it is now.

    Eval mode alone says little, as pretrained models come that way. A layer rests if it lies in
    a frozen part and is in eval mode or keeps running statistics; or if it keeps running
    statistics and was singled out for eval mode.
    """
    resting = []

    def visit(parent: nn.Module, parent_frozen: bool) -> None:
        for layer in parent.children():
            trainable = [parameter.requires_grad for parameter in layer.parameters()]
            frozen = not any(trainable) if trainable else parent_frozen
            if getattr(layer, "track_running_stats", False):
                if frozen or (parent.training and not layer.training):
                    resting.append(layer)
            elif frozen and not layer.training and not _backward_needs_training_mode(layer):
                resting.append(layer)
            visit(layer, frozen)

    visit(model, parent_frozen=False)
    return resting


def _backward_needs_training_mode(layer: nn.Module) -> bool:
    """cuDNN's recurrent layers, and Hugging Face's gradient checkpointing."""
    return isinstance(layer, nn.RNNBase) or getattr(layer, "gradient_checkpointing", False)


@contextmanager
def training(model: nn.Module, resting: Iterable[nn.Module]) -> Iterator[None]:
    with _modes_restored(model):
        model.train()
        for layer in resting:
            layer.training = False
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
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
