import copy
from pathlib import Path

import peft
import pytest
import torch
from torch import nn
from transformers import BertConfig, BertForSequenceClassification
from trials import fitted

import fedga_secure as fedga
from fedga_secure.learning import models

TOKENS = torch.randint(30, (60, 5), generator=torch.Generator().manual_seed(0))
SITES = [[{"input_ids": row, "labels": int(row[0] > 14)} for row in TOKENS]] * 3
LORA = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
PROMPT = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)


def bert():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return BertForSequenceClassification(BertConfig(vocab_size=3000, intermediate_size=16, **sizes))


@pytest.mark.parametrize(
    ("config", "name", "unfrozen"),
    [(LORA, "default", None), (LORA, "study", "LayerNorm"), (PROMPT, "default", None)],
)
def test_only_what_was_trained_is_written_and_peft_loads_it(config, name, unfrozen):
    base, folder = bert(), Path()
    model, fresh = (peft.get_peft_model(copy.deepcopy(base), config, name) for _ in range(2))
    for key, parameter in model.named_parameters():
        if unfrozen and unfrozen in key:
            parameter.requires_grad_()
    fitted(model, SITES, rounds=1)
    models.publish(model, folder)
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    assert sizes.keys() == {"adapter_config.json", "adapter_model.safetensors", "model.safetensors"}
    assert sum(sizes.values()) < 0.1 * 4 * base.num_parameters()

    models.load(fresh, folder / "model.safetensors")
    expected = model.eval()(input_ids=TOKENS).logits
    for loaded in (peft.PeftModel.from_pretrained(base, "."), fresh):
        assert torch.allclose(loaded.eval()(input_ids=TOKENS).logits, expected, atol=1e-6)


def test_any_other_model_is_written_whole():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2))
    models.publish(model, Path())
    (path,) = Path().iterdir()
    assert models.read_tensors(path).keys() == model.state_dict().keys()
    with pytest.raises(fedga.FedGAError, match=r"(?s)another model.*1\.weight"):
        models.load(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)), path)
