"""Two encrypted rounds of a full-size model on a GPU, with three sites in one process.

    python benchmarks/gpu.py resnet|gpt

The weights are random and the data is made up, so nothing is downloaded.
"""

import json
import sys
import time

import torch
import transformers
from torch.utils.data import DataLoader

import fedga_secure as fedga


def resnet():
    """ResNet-50, on 224 x 224 images whose colour gives one of ten classes away."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    colours = torch.randn(10, 3, 1, 1)

    def sample():
        label = int(torch.randint(10, ()))
        return {"pixel_values": colours[label] + torch.randn(3, 224, 224), "labels": label}

    return model, sample, 32


def gpt():
    """GPT-2's smallest shape, on texts of 1,024 tokens that count upwards."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())

    def sample():
        tokens = (torch.randint(500, ()) + torch.arange(1024)) % 500
        return {"input_ids": tokens, "labels": tokens}

    return model, sample, 8


def main(name):
    torch.manual_seed(0)
    model, sample, size = {"resnet": resnet, "gpt": gpt}[name]()
    sites = [DataLoader([sample() for _ in range(25 * size)], size, True) for _ in range(3)]
    test = DataLoader([sample() for _ in range(2 * size)], size)
    training = fedga.Training(optimizer="adamw", lr=3e-4, epochs=1, mixed_precision="bf16")
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "CUDA", torch.version.cuda)
    start = time.perf_counter()

    def show(record):
        figures = record.model_dump(include={"round", "held_out_loss", "training_loss", "bytes_up"})
        figures |= {"seconds so far": round(time.perf_counter() - start, 1)}
        print(json.dumps(figures | {"seconds": record.seconds}), flush=True)

    result = fedga.train(
        model, sites, rounds=2, training=training, test=test, device="cuda", on_round=show
    )
    print(f"{result.summary.values:,} values, {time.perf_counter() - start:.0f} s in all")
    print(f"returned round {result.best_round}, with test fitness {result.summary.metrics}")
    print(f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB of GPU memory at most")


if __name__ == "__main__":
    main(sys.argv[1])
