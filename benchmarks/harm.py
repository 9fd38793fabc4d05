"""Sites that do harm, for the benchmarks."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

import fedga_secure as fedga
from fedga_secure.aggregation.group_rule import WHOLE
from fedga_secure.evolution.bounding import Bound
from fedga_secure.protocol.site import auditing
from fedga_secure.protocol.site.training import ModelWorker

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
    build, train, answer = ModelWorker.__init__, ModelWorker.train, auditing.answer
    forgers, honest, forged = [], {}, []

    def forged_build(worker, name, *arguments):
        build(worker, name, *arguments)
        if name in names:
            forgers.append(worker)

    def forged_train(worker, *arguments):
        report, contribution = train(worker, *arguments)
        if worker not in forgers:
            honest.update({key: report[key] for key in ("length", "response", "breadth")})
            return report, contribution
        worker._round.update.length = 0  # so it is never shortened
        forged.append(worker._round.update)
        return report | (honest or {"length": 1.0}), contribution

    def forged_answer(audit, blobs, round, sent, update, opener):
        audited = answer(audit, blobs, round, sent, update, opener)
        bound = Bound.of_group(sent.collect.bound, update.error, sent.label.share / WHOLE)
        is_forger = any(update is each for each in forged)
        must_lie = is_forger and abs(audited.claim) * bound.unit > sent.collect.bound
        return audited.model_copy(update={"claim": 0}) if must_lie else audited

    with ExitStack() as stack:
        stack.enter_context(patch.object(ModelWorker, "__init__", forged_build))
        stack.enter_context(patch.object(ModelWorker, "train", forged_train))
        stack.enter_context(patch.object(auditing, "answer", forged_answer))
        yield
