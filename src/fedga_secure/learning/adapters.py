"""PEFT models, whose frozen base every user already has."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def has_adapter(model: Any) -> bool:
    peft = sys.modules.get("peft")  # slow to import, and already loaded if the model needs it
    return peft is not None and isinstance(model, peft.PeftModel) and len(model.peft_config) == 1


def trained_state(model: nn.Module) -> dict[str, Tensor]:
    """Everything but the frozen parameters."""
    named = model.named_parameters(remove_duplicate=False)
    frozen = {name for name, parameter in named if not parameter.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}


def exported(model: Any) -> tuple[bytes, dict[str, Tensor]]:
    """PEFT's config and tensors, and what PEFT would drop: layers unfrozen by hand, and buffers."""
    from peft import get_peft_model_state_dict

    (name,) = model.peft_config
    with tempfile.TemporaryDirectory() as scratch:  # it also writes a README.md
        model.save_pretrained(scratch)
        (config,) = Path(scratch).rglob(CONFIG)
        text = config.read_bytes()
        tensors = safetensors.torch.load(config.with_name(WEIGHTS).read_bytes())
    own = get_peft_model_state_dict(model, adapter_name=name, save_embedding_layers=False)
    covered = {tensor.data_ptr() for tensor in own.values()}
    dropped = {n: t for n, t in trained_state(model).items() if t.data_ptr() not in covered}
    return text, dropped | tensors
