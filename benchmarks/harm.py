"""Sites that do harm, for the benchmarks."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

import fedga_secure as fedga
from fedga_secure.protocol.site import auditing
from fedga_secure.protocol.site.training import Picker

SPOILT = {  # a tensor's upload, from its start and its honestly trained value
    "noise": lambda start, trained: torch.randn_like(start),
    "quiet noise": lambda start, trained: (
        start + (trained - start).square().mean().sqrt() * torch.randn_like(start)
    ),
    "reversed": lambda start, trained: 2 * start - trained,
}


class Liar:
    """A learner that spoils its update, and claims a perfect score."""

    def __init__(self, honest, harm):
        self.honest, self.samples = honest, honest.samples
        self.spoil = SPOILT[harm]

    def train(self, model, round):
        before = [p.detach().clone() for p in model.parameters()]
        self.honest.train(model, round)
        for p, start in zip(model.parameters(), before, strict=True):
            p.data = self.spoil(start, p.data)

    def score(self, model):
        return fedga.Score(0.0, 1.0)


@contextmanager
def forging(names):
    """These sites also run a changed protocol: they clip nothing, and copy honest reports."""
    train, testify, honest, forged = Picker.train, auditing.testify, {}, []

    def forged_train(picker, *arguments):
        trained = train(picker, *arguments)
        signs = {key: trained.report[key] for key in ("length", "response", "breadth")}
        if picker._name not in names:
            honest.update(signs)
            return trained
        trained.update.length = 0  # so it is never shortened
        forged.append(trained.update)
        return trained._replace(report=trained.report | (honest or {"length": 1.0}))

    def forged_testify(sent, *arguments):
        audited = testify(sent, *arguments)
        is_forger = any(sent.update is each for each in forged)
        must_lie = is_forger and abs(audited.claim) * sent.bound.unit > sent.bound.length
        return audited.model_copy(update={"claim": 0}) if must_lie else audited

    with ExitStack() as stack:
        stack.enter_context(patch.object(Picker, "train", forged_train))
        stack.enter_context(patch.object(auditing, "testify", forged_testify))
        yield
