"""Fine-tune a Hugging Face transformer with LoRA. Only the adapters and the head are sent.

    pip install transformers peft
    python examples/transformer_lora.py [MODEL_NAME_OR_FOLDER] [ROUNDS] [OUT] [EPSILON]

The sentences are made up from templates; each site would use its own texts.
"""

import itertools
import random
import sys
import time

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

import fedga_secure as fedga

name = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
out = sys.argv[3] if len(sys.argv) > 3 else time.strftime("runs/lora-%Y%m%d-%H%M%S")
tokenizer = AutoTokenizer.from_pretrained(name)
model = get_peft_model(
    AutoModelForSequenceClassification.from_pretrained(name, num_labels=2),
    LoraConfig(task_type="SEQ_CLS", r=4, target_modules="all-linear"),
)

subjects = ["the food", "the room", "the staff", "the visit", "the ward", "the advice"]
verdicts = [["poor", "awful", "careless", "dreadful"], ["good", "superb", "kind", "excellent"]]
samples = [
    {**tokenizer(f"{subject} was {degree} {word}"), "labels": label}
    for label, words in enumerate(verdicts)
    for subject, degree, word in itertools.product(subjects, ["very", "quite", "rather"], words)
]
random.Random(0).shuffle(samples)

result = fedga.train(
    model,
    [samples[site::4] for site in range(3)],
    test=samples[3::4],
    collate_fn=DataCollatorWithPadding(tokenizer),
    rounds=int(sys.argv[2]) if len(sys.argv) > 2 else 5,
    training=fedga.Training(optimizer="adamw", lr=2e-3, batch_size=8, epochs=2),
    privacy=fedga.Privacy(epsilon=float(sys.argv[4])) if len(sys.argv) > 4 else None,
    out=out,
    on_round=lambda record: print(f"round {record.round}: accuracy {record.test_metric:.3f}"),
)
print(f"sent {result.summary.values:,} of {sum(p.numel() for p in model.parameters()):,} values")

# The adapter is all that anyone needs besides the public base model.
base = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
loaded = PeftModel.from_pretrained(base, out).eval()
texts = ["the room was very poor", "the staff was quite kind"]
batch = tokenizer(texts, padding=True, return_tensors="pt")
with torch.no_grad():
    logits = loaded(**batch).logits
    gap = (logits - result.model(**batch).logits).abs().max()
print(f"PEFT loads {out}: labels {logits.argmax(1).tolist()}, off by {gap:g}")
