"""LoRA on a real transformer: the defaults, against momentum without the refinement.

python benchmarks/lora.py FOLDER    # Debian's `fortunes`: /usr/share/games/fortunes
"""

import sys
from pathlib import Path

import numpy as np
import torch
from common import publish, sweep
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

import fedga_secure as fedga
from fedga_secure.learning import splits

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ("computers", "politics", "science", "law", "food", "art", "definitions", "songs-poems")
VARIANTS = {
    "genetic": {},
    "momentum 0.9": {"momentum": 0.9, "refinement": False, "audit": False},
}
SEEDS, TEST_ROWS = range(200, 203), 700


def fine_tune(case):
    folder, variant, seed = case
    tokenizer, random = AutoTokenizer.from_pretrained(MODEL), np.random.default_rng(seed)
    samples = [
        {**tokenizer(text, truncation=True, max_length=24), "labels": label}
        for label, topic in enumerate(TOPICS)
        for text in Path(folder, topic).read_text(errors="replace").split("\n%\n")
    ]
    samples = [samples[at] for at in random.permutation(len(samples))]
    test, rest = samples[:TEST_ROWS], samples[TEST_ROWS:]
    parts = splits.dirichlet(np.array([each["labels"] for each in rest]), 4, 2.0, random)
    torch.manual_seed(seed)
    model = get_peft_model(
        AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(TOPICS)),
        LoraConfig(task_type="SEQ_CLS", r=4, target_modules="all-linear"),
    )
    collate = DataCollatorWithPadding(tokenizer)
    result = fedga.train(
        model,
        [[rest[at] for at in part] for part in parts],
        collate_fn=collate,
        rounds=10,
        seed=seed,
        training=fedga.Training(
            optimizer="adamw", lr=2e-3, batch_size=8, local_steps=4, holdout=0.02
        ),
        evolution=fedga.Evolution(**VARIANTS[variant]),
    )
    with torch.no_grad():
        output = result.model(**(batch := collate(test)))
    return {
        "accuracy": (output.logits.argmax(1) == batch["labels"]).double().mean().item(),
        "loss": output.loss.item(),
        "left_out": any(record.left_out for record in result.history),
    }


if __name__ == "__main__":
    rows = [["", "Accuracy", "By seed", "Test loss", "Runs that left a site out"]]
    for variant in VARIANTS:
        runs = sweep(fine_tune, [(sys.argv[1], variant, seed) for seed in SEEDS]).values()
        accuracies = [run["accuracy"] for run in runs]
        rows.append(
            [
                variant,
                f"{np.mean(accuracies):.1%}",
                ", ".join(f"{100 * each:.1f}" for each in accuracies),
                f"{np.mean([run['loss'] for run in runs]):.3f}",
                sum(run["left_out"] for run in runs),
            ]
        )
    publish("strategies.md", "lora", rows)
