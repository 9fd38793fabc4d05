"""Encrypted averaging inside a training loop that you already have."""

import copy

import torch
from torch import nn

import fedga_secure as fedga

torch.manual_seed(0)
truth = torch.randn(8, 1)
inputs = [torch.randn(200, 8) for _ in range(3)]
shared = nn.Linear(8, 1)

key = fedga.generate_key("ckks")  # the participants hold this
server_key = key.server_key()  # the server holds this, and can decrypt nothing with it

rounds = 10
for _ in range(rounds):
    sent = []
    for x in inputs:
        local = copy.deepcopy(shared)
        optimizer = torch.optim.SGD(local.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.mse_loss(local(x), x @ truth).backward()
            optimizer.step()
        sent.append(key.encrypt(local).to_bytes())

    uploads = [fedga.EncryptedModel.from_bytes(data) for data in sent]
    (mean,) = server_key.mix(uploads, [[1 / 3, 1 / 3, 1 / 3]])

    key.decrypt(mean, into=shared, exact=True)  # it stays with the key's holders

# The model that may leave gets release noise, and has never held an exact value.
released = nn.Linear(8, 1)
key.decrypt(mean, into=released, rounds=rounds)
print(f"largest error in the weights: {(released.weight - truth.T).abs().max():.5f}")
