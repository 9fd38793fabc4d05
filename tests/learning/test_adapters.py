import copy
from pathlib import Path

import peft
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset
from transformers import BertConfig, BertForSequenceClassification, GPT2Config, GPT2LMHeadModel
from trials import fitted, rehearse

import fedga_secure as fedga
from fedga_secure.learning import models

TOKENS = torch.randint(30, (60, 5), generator=torch.Generator().manual_seed(0))
SITES = [[{"input_ids": row, "labels": int(row[0] > 14)} for row in TOKENS]] * 3
LORA = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
PROMPT = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
TEXTS = [[{"input_ids": row, "labels": row} for row in TOKENS.tolist()]]
VIRTUAL = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3, "encoder_hidden_size": 16}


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


def gpt(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 30, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.2}
    return GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))


def with_lora(base, **options):
    config = peft.LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True, **options)
    return peft.get_peft_model(base, config)


def logits(model):
    return model.eval()(input_ids=TOKENS).logits


def test_lora_without_a_task_type_predicts_the_next_token():
    model = with_lora(gpt())
    own_loss = model.eval()(input_ids=TOKENS[:1], labels=TOKENS[:1]).loss.item()
    sites = [[TEXTS[0][0]] * 10]
    assert fitted(model, sites, rounds=0).loss == pytest.approx(own_loss)


def test_pairs_that_would_teach_a_language_model_to_copy_are_refused():
    with pytest.raises(fedga.FedGAError, match="learn to copy"):
        rehearse(gpt(), [TensorDataset(TOKENS, TOKENS)])
    rehearse(gpt(), [TensorDataset(TOKENS[:, :-1], TOKENS[:, 1:])])


@pytest.mark.parametrize("active", ["default", "personal"])
def test_every_adapter_is_written_and_the_active_one_is_at_the_top(active):
    model = with_lora(gpt(), task_type="CAUSAL_LM", init_lora_weights=False)
    model.add_adapter("personal", model.peft_config["default"])
    model.set_adapter(active)
    fitted(model, TEXTS, rounds=1)
    models.publish(model, Path())
    for name in model.peft_config:
        model.set_adapter(name)
        loaded = peft.PeftModel.from_pretrained(gpt(), "." if name == active else name)
        assert torch.allclose(logits(loaded), logits(model), atol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        peft.PrefixTuningConfig(prefix_projection=True, **VIRTUAL),
        peft.PromptEncoderConfig(**VIRTUAL),
        peft.VeraConfig(task_type="CAUSAL_LM", r=4, fan_in_fan_out=True),
    ],
    ids=["projected prefix", "p-tuning", "vera"],
)
def test_peft_loads_other_kinds_of_adapter(config):
    model = peft.get_peft_model(gpt(), config)
    fitted(model, TEXTS, rounds=1)
    models.publish(model, Path())
    loaded = peft.PeftModel.from_pretrained(gpt(), ".")
    assert torch.allclose(logits(loaded), logits(model), atol=1e-5)


def with_frozen_a(seed, base_seed=0):
    base = gpt(base_seed)
    torch.manual_seed(seed)
    model = with_lora(base)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("lora_B" in name)
    return model


def test_a_frozen_part_of_an_adapter_is_stored_and_another_base_is_refused():
    model, path = with_frozen_a(seed=1), Path("model.safetensors")
    fitted(model, TEXTS, rounds=1)
    models.publish(model, Path())
    models.load(other := with_frozen_a(seed=2), path)
    assert torch.equal(logits(other), logits(model))
    models.load(with_frozen_a(seed=2).bfloat16(), path)

    other = with_frozen_a(seed=1)
    other.get_input_embeddings().weight[-1].normal_()  # as a token that was added is
    for unlike in (other, with_frozen_a(seed=1, base_seed=1)):
        with pytest.raises(fedga.FedGAError, match="other frozen parameters"):
            models.load(unlike, path)


def test_release_0_2_kept_that_part_only_in_pefts_file():
    model, path = with_frozen_a(seed=1), Path("model.safetensors")
    fitted(model, TEXTS, rounds=1)
    model.save_pretrained(".")
    models.write_tensors({n: p.data for n, p in model.named_parameters() if p.requires_grad}, path)
    models.load(other := with_frozen_a(seed=2), path)
    assert torch.equal(logits(other), logits(model))


def test_any_other_model_is_written_whole():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2))
    models.publish(model, Path())
    (path,) = Path().iterdir()
    assert models.read_tensors(path).keys() == model.state_dict().keys()
    with pytest.raises(fedga.FedGAError, match=r"(?s)another model.*1\.weight"):
        models.load(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)), path)
