"""One site trains on several GPUs, or CPU processes, with DistributedDataParallel.

    torchrun --nproc-per-node 2 examples/recipes/with_ddp.py [FEDERATION.TOML]

Only rank 0 takes part in the federation and holds keys. The other ranks help when it trains.
Without a config, two more sites are simulated in rank 0.
"""

import os
import sys
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import fedga_secure as fedga


class DistributedSite:
    def __init__(self, training, validation, device):
        self.training, self.validation, self.device = training, validation, device
        self.samples = len(training)
        # Between rounds the other ranks wait for the slowest site, which NCCL would not sit out.
        self.control = distributed.new_group(backend="gloo", timeout=timedelta(days=7))

    def train(self, model, round):
        self.share(round)
        self.epoch(model, round)

    def assist(self, model):
        while (round := self.share()) is not None:
            self.epoch(model, round)

    def share(self, round=None):
        message = [round]
        distributed.broadcast_object_list(message, src=0, group=self.control)
        return message[0]

    def epoch(self, model, round):
        parallel = nn.parallel.DistributedDataParallel(model)  # sends rank 0's weights to all
        optimizer = torch.optim.SGD(parallel.parameters(), lr=0.2)
        sampler = DistributedSampler(self.training)
        sampler.set_epoch(round)
        for x, y in DataLoader(self.training, 16, sampler=sampler):
            loss = nn.functional.cross_entropy(parallel(x.to(self.device)), y.to(self.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    @torch.no_grad()
    def score(self, model):
        x, y = (each.to(self.device) for each in self.validation.tensors)
        logits = model(x)
        accuracy = (logits.argmax(1) == y).float().mean()
        return fedga.Score(loss=nn.functional.cross_entropy(logits, y), fitness=accuracy)


def made_up(count):
    x = torch.randn(count, 8)
    return TensorDataset(x, (x[:, 0] + x[:, 1] > 0).long())


def federate(model, site):
    if len(sys.argv) > 1:
        fedga.join(sys.argv[1], model, site, device=site.device)
        return
    sites = {"distributed": site, "second": made_up(200), "third": made_up(200)}
    result = fedga.train(model, sites, rounds=3, device=site.device)
    print(f"held-out accuracy: {result.history[-1].fitness['distributed']:.3f}")


if __name__ == "__main__":
    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpu else torch.device("cpu")
    distributed.init_process_group("nccl" if has_gpu else "gloo")
    torch.manual_seed(0)
    model, site = nn.Linear(8, 2), DistributedSite(made_up(256), made_up(50), device)

    if distributed.get_rank() == 0:
        try:
            federate(model, site)
        finally:
            site.share(None)  # lets the other ranks end
    else:
        site.assist(model.to(device))
    distributed.destroy_process_group()
