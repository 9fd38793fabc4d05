"""A server that signs whatever it likes, and that also holds the run key."""

import itertools

import numpy as np
import torch
from support import Federation, Seeker

from fedga_secure.analyses.tallies import Tally
from fedga_secure.crypto import ckks
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope
from fedga_secure.protocol.pedigree import Member
from fedga_secure.storage import Blob

SAME = object()


class Private(Seeker):
    """Its weights and statistics are random, and its own."""

    def __init__(self, seed, samples=100, count=60):
        super().__init__(samples=samples)
        self.random = np.random.default_rng(seed)
        self.numbers, self.pooled = self.random.integers(-1000, 1000, count).tolist(), None

    def train(self, model, round):
        self.weights = self.random.normal(size=len(model[0]))
        model[0].data.copy_(torch.from_numpy(self.weights))

    def tally(self, pooled):
        return None if pooled else Tally(self.numbers, 10)

    def prepare(self, pooled):
        self.pooled = pooled


class Judging(Private):
    train = Seeker.train

    def evaluate(self, model, pooled):
        return self.tally(pooled)


class Cheat(Federation):
    def __init__(self, count=6, size=60, kind=Private, **settings):
        learners = {name: kind(seed) for seed, name in enumerate("abcdefghijkl"[:count])}
        super().__init__(count, learners, size, **settings)
        self._numbers = itertools.count(1 << 40)

    def sign(self, body, blobs=(), round=1):
        envelope = Envelope(
            run=self.progress.run,
            round=round,
            exchange=next(self._numbers),
            agreement=self.agreement.digest,
            body=body,
        )
        return envelope.sign(self.coordinator, blobs)

    def ask(self, name, body, blobs=(), round=1):
        return self.participants[name].answer(self.sign(body, blobs, round))

    def changed(self, question, blobs=SAME, **fields):
        """An honest request with other contents."""
        body = question.envelope.body.model_copy(update=fields)
        blobs = question.packet.blobs if blobs is SAME else blobs
        return self.sign(body, blobs, question.envelope.round)

    def tickets(self, packet, names):
        """The sites' signed tickets, in answer to one request."""
        offers = {n: self.participants[n].answer(packet).reply.body.offer for n in names}
        return {
            name: m.SignedMember(Member(name, offer.samples, offer.ticket), offer.signature)
            for name, offer in offers.items()
        }

    def collect(self, name, group):
        return self.ask(name, m.Collect(group=tuple(group)))

    def pry(self, uploads, context=b"", positions=(), group_size=0):
        """Decrypt the sum of some uploads, with the key and their true second polynomials."""
        models, engine = (
            [EncryptedModel(packet.blobs[0]) for packet in uploads],
            self.secrets.key.engine,
        )
        (batch,) = models[0].header.packing.sections()
        first, *others = (
            engine.load(model.genes(batch.genes).read(), model.header.coding(batch))
            for model in models
        )
        total = sum(others, first)
        if isinstance(engine, ckks.Ckks):
            for position in positions:
                second = ckks._uniform(context, position, batch.genes)
                if position < group_size - 1:
                    ckks.subtract(second, ckks._uniform(context, position + 1, batch.genes))
                total += ckks._switch(engine.key.times(second)[:, : batch.length])
            return total.view(np.int64)[0, -batch.holds :] / 2.0**63
        return engine.decrypt(total, batch.length, ())[0, -batch.holds :]

    def shifted(self, blob, position, amount):
        """The model with one value moved by a fraction of the range, as anyone can do."""
        model, engine = EncryptedModel(blob), self.secrets.key.server_key().engine
        batch = model.header.packing.sections()[-1]
        coding, offset = model.header.coding(batch), np.zeros((len(batch.genes), batch.length))
        offset[0, position] = amount
        genes = engine.load(model.genes(batch.genes).read(), coding) + engine.encode(offset)
        data = bytes(blob)
        return Blob(
            data[: model.header.offset(batch.genes[0])] + engine.dump(genes, coding) + data[-8:]
        )


def likeness(found, secret):
    return abs(np.corrcoef(found, secret)[0, 1])
