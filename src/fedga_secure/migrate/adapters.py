"""Release 0.2 left an adapter's frozen tensors out of model.safetensors."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor


def frozen_adapter_tensors(model: Any, path: Path, missing: Collection[str]) -> dict[str, Tensor]:
    """Return those of the `missing` tensors that are frozen in a PEFT model.

    They come from PEFT's own file beside `path`, whose names lack the adapter's. What is not there
    is taken from the model, as that release did.
    """
    beside = path.with_name("adapter_model.safetensors")
    stored = safetensors.torch.load_file(beside) if missing and beside.exists() else {}
    adapter = model.active_adapters[0]
    return {
        name: stored.get(name.replace(f".{adapter}", ""), parameter.detach())
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if name in missing and not parameter.requires_grad
    }
