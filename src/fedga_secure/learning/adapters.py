"""PEFT models, whose files leave out the frozen base that every user already has."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


class Export(NamedTuple):
    """One adapter, as `PeftModel.from_pretrained` reads it."""

    subfolder: str  # "" for the active adapter, and its name for any other
    config: bytes
    tensors: dict[str, Tensor]


def has_adapter(model: Any) -> bool:
    """Return whether this is a `PeftModel`."""
    peft = sys.modules.get("peft")  # slow to import, and already loaded if the model needs it
    return peft is not None and isinstance(model, peft.PeftModel)


def without_base(model: Any) -> dict[str, Tensor]:
    """Return the state dict without the frozen base.

    Frozen parts of an adapter stay in, because they were drawn at random and are in no other file.
    """
    base = {
        name
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if not parameter.requires_grad and not _is_of_an_adapter(name, model)
    }
    return {name: tensor for name, tensor in model.state_dict().items() if name not in base}


def exported(model: Any) -> Iterator[Export]:
    """Yield each adapter, with what PEFT would drop: layers unfrozen by hand, and buffers."""
    from peft import get_peft_model_state_dict

    saved_by_peft = {
        tensor.data_ptr()
        for name in model.peft_config
        for tensor in get_peft_model_state_dict(
            model, adapter_name=name, save_embedding_layers=False
        ).values()
    }
    dropped = {
        name: tensor
        for name, tensor in without_base(model).items()
        if tensor.data_ptr() not in saved_by_peft and not _is_of_an_adapter(name, model)
    }
    for name in model.peft_config:
        with tempfile.TemporaryDirectory() as scratch:  # PEFT also writes a README.md
            model.save_pretrained(scratch, selected_adapters=[name])
            (path,) = Path(scratch).rglob(CONFIG)
            config = path.read_bytes()
            tensors = safetensors.torch.load(path.with_name(WEIGHTS).read_bytes())
        subfolder = "" if name == model.active_adapters[0] else name
        yield Export(subfolder, config, dropped | tensors)


def _is_of_an_adapter(tensor_name: str, model: Any) -> bool:
    """PEFT keeps an adapter's tensors in dicts, under the adapter's name."""
    parts = tensor_name.split(".")
    for at, part in enumerate(parts):
        if part in model.peft_config and _is_dict(model.get_submodule(".".join(parts[:at]))):
            return True
    return False


def _is_dict(module: Any) -> bool:
    return hasattr(module, "keys")
