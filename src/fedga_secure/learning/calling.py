"""How a model is called with a batch, and where in its output a loss of its own is."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from fedga_secure.errors import DataError
from fedga_secure.learning import batches, tasks

_LABELS = ("labels", "label", "target", "y", "targets")
_MASKS = ("mask", "masks", "seg", "segmentation")  # a model may take these as inputs instead
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)

_Feed = Callable[[nn.Module, Mapping[str, Any]], Any]


class Called(NamedTuple):
    """What a model made of one batch."""

    output: Any
    target: Any  # on the model's device; the sample itself if it has no target
    given: Any  # the target as it came, or None
    loss: Tensor | None = None  # the model's own


class Caller:
    """Calls a model with batches. The first shows what `forward` takes and what it returns."""

    def __init__(self) -> None:
        self._feed: _Feed | None = None
        self._takes_target: bool | None = None
        self._returns_loss = False

    def call(self, model: nn.Module, batch: Any, *, may_have_loss: bool) -> Called:
        """Run the model on its device. Unless it `may_have_loss`, it never sees the target."""
        inputs, given = split(batch, model)
        inputs, target = batches.to_model(inputs, given, model)
        if given is None:
            target = _as_target(inputs)
        elif may_have_loss and _is_dict(inputs) and is_transformer(model):
            output = model(**inputs[0], labels=target)
            return Called(output["logits"], target, given, output["loss"])
        elif may_have_loss:
            whole = [*inputs, target]
            if isinstance(batch, Mapping):
                whole = [{**inputs[0], _target_key(batch, model): target}]
            if self._takes_target is None:
                self._takes_target = self._returns_loss = _makes_loss_of(model, inputs, whole)
            inputs = whole if self._takes_target else inputs

        output = self._forward(model, inputs)
        # A lone number may also be the prediction for a batch of one.
        if may_have_loss and (self._returns_loss or not tasks.readings(output, given)):
            loss, rest = _own_loss(output, saw_target=bool(self._takes_target))
            if loss is not None:
                self._returns_loss = True
                return Called(rest, target, given, loss)
        return Called(getattr(output, "logits", output), target, given)

    def _forward(self, model: nn.Module, inputs: list[Any]) -> Any:
        if not _is_dict(inputs):
            return model(*inputs)
        if self._feed:
            return self._feed(model, inputs[0])
        self._feed, output = _first_feed(model, inputs[0])
        return output


def _makes_loss_of(model: nn.Module, inputs: list[Any], whole: list[Any]) -> bool:
    """Whether the model returns a loss from the `whole` batch, and none from the inputs alone."""

    def returns_loss(arguments: list[Any]) -> bool:
        output = _first_feed(model, arguments[0])[1] if _is_dict(arguments) else model(*arguments)
        return _own_loss(output, saw_target=True)[0] is not None

    def tried(arguments: list[Any]) -> bool:
        try:
            return returns_loss(arguments)
        except Exception:
            return False

    if _is_dict(whole):
        is_required = _takes(model, **whole[0]) and not _takes(model, **inputs[0])
    else:
        is_required = _takes(model, *whole) and not _takes(model, *inputs)
    if is_required and not returns_loss(whole):
        raise DataError(
            "the model takes all of a sample, which leaves no target, and it returns no loss; "
            "let it return one, or make each sample (*inputs, target)"
        )
    is_offered = _is_dict(whole) or _names_target(model, len(inputs))
    return is_required or (is_offered and tried(whole) and not tried(inputs))


def _is_dict(inputs: list[Any]) -> bool:
    return len(inputs) == 1 and isinstance(inputs[0], Mapping)


def split(batch: Any, model: nn.Module) -> tuple[list[Any], Any]:
    """Return a batch's inputs to the model, and its target, which is None if it has none."""
    if isinstance(batch, Mapping):
        key = _target_key(batch, model)
        return [{name: x for name, x in batch.items() if name != key}], batch.get(key)
    if not isinstance(batch, list | tuple):
        return [batch], None
    return (list(batch[:-1]), batch[-1]) if len(batch) > 1 else (list(batch), None)


def _target_key(batch: Mapping[str, Any], model: nn.Module) -> str | None:
    if labels := [key for key in _LABELS if key in batch]:
        return labels[0]
    masks = [key for key in _MASKS if key in batch and key not in _signature(model).parameters]
    return masks[0] if masks else None


def _as_target(inputs: list[Any]) -> Any:
    """What a loss gets for samples without a target: their one tensor, or else the batch."""
    (sample,) = inputs
    if isinstance(sample, Mapping) and len(tensors := _tensors(sample)) == 1:
        return next(iter(tensors.values()))
    return sample


def _first_feed(model: nn.Module, inputs: Mapping[str, Any]) -> tuple[_Feed, Any]:
    """The way in which `forward` takes a dict, and its output.

    A signature cannot tell `forward(x)` from `forward(batch)`, so each way is tried.
    """
    failures = []
    for feed in _feeds(model, inputs):
        try:
            return feed, feed(model, inputs)
        except Exception as error:
            failures.append(error)
    raise DataError(
        f"forward{_signature(model)} failed on samples with the inputs "
        f"{', '.join(map(repr, inputs))}: {type(failures[0]).__name__}: {failures[0]}. To say "
        "what the inputs and the target are, pass a collate_fn that returns (*inputs, target)"
    ) from failures[0]


def _feeds(model: nn.Module, inputs: Mapping[str, Any]) -> list[_Feed]:
    """The ways in which `forward` might take a dict of inputs, the likeliest first."""
    feeds: list[_Feed] = []
    if _takes(model, **inputs):
        feeds.append(lambda model, inputs: model(**inputs))
    elif _takes(model, **_tensors(inputs)):
        feeds.append(lambda model, inputs: model(**_tensors(inputs)))
    if len(_tensors(inputs)) == 1:
        feeds.append(lambda model, inputs: model(*_tensors(inputs).values()))
    return [*feeds, lambda model, inputs: model(inputs)]


def _tensors(inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    """Without file names and the like."""
    return {name: value for name, value in inputs.items() if isinstance(value, Tensor)}


def _takes(model: nn.Module, /, *inputs: Any, **named: Any) -> bool:
    """Whether the signature of `forward` allows these arguments."""
    try:
        _signature(model).bind(*inputs, **named)
    except TypeError:
        return False
    return True


def _names_target(model: nn.Module, place: int) -> bool:
    """Whether the parameter of `forward` at this place is named as a target is."""
    names = list(_signature(model).parameters)
    return place < len(names) and names[place] in _LABELS


def _signature(model: nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(getattr(model, "_orig_mod", model).forward)  # if it is compiled
    except ValueError:  # a traced module has none
        return _ANY_ARGUMENTS


def _own_loss(output: Any, *, saw_target: bool) -> tuple[Tensor | None, Any]:
    """The loss in a model's output, if there is one, and the rest of it.

    Beside predictions, a number is taken for the loss only if the model saw the target. Otherwise
    it is likely a penalty that has yet to be added to one.
    """
    if _is_number(output):
        return output, output
    loss, logits = _field(output, "loss"), _field(output, "logits")
    if _is_number(loss) and (saw_target or logits is None):
        return loss, output if logits is None else logits
    if saw_target and isinstance(output, list | tuple) and sum(map(_is_number, output)) == 1:
        rest = [each for each in output if not _is_number(each)]
        return next(filter(_is_number, output)), rest[0] if len(rest) == 1 else rest
    return None, output


def _field(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def _is_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0 and value.is_floating_point()


def is_transformer(model: nn.Module) -> bool:
    """Return whether the model computes its loss from `labels`, as Hugging Face's do.

    A wrapper, such as PEFT's or torch.compile's, shows the config of the model inside it and
    passes all keywords on.
    """
    if (config := getattr(model, "config", None)) is None:
        return False
    parameters = inspect.signature(model.forward).parameters
    if "labels" in parameters:
        return True
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return False
    wrapped = (layer for layer in model.modules() if vars(layer).get("config") is config)
    return any("labels" in inspect.signature(layer.forward).parameters for layer in wrapped)
