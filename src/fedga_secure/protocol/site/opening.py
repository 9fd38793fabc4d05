"""Opening what the server sends: nothing is decrypted without its pedigree, and its check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from torch import nn

from fedga_secure.analyses.tallies import Sums
from fedga_secure.arrays import Floats
from fedga_secure.crypto import folds, streams
from fedga_secure.crypto.genes import Pedigree
from fedga_secure.crypto.packing import Packing
from fedga_secure.crypto.secret_key import Key
from fedga_secure.crypto.wire import EncryptedModel, Form
from fedga_secure.errors import RefusedError
from fedga_secure.genome.flat import Array, Blur, Flat
from fedga_secure.genome.layout import Layout
from fedga_secure.genome.local import Values, personalise
from fedga_secure.genome.model import Genome
from fedga_secure.genome.shelf import Copy
from fedga_secure.parties.run_key import RunSecrets
from fedga_secure.protocol.pedigree import Family, GroupSum, Purpose, Scope
from fedga_secure.settings.run import Settings
from fedga_secure.storage import Blob


@dataclass(frozen=True)
class Candidate:
    """An encrypted model whose pedigree meets this site's settings."""

    key: Key
    encrypted: EncryptedModel
    pedigree: Pedigree
    run: str
    bred_in: int

    @property
    def blob(self) -> Blob:
        return self.encrypted.blob

    def load(self, into: Flat, copy: Copy | None = None) -> None:
        """Exact, so only for a model that stays within the run.

        `copy` gets the values before a model of few bits rounds them, so all sites' are the same.
        """
        target = cast(Flat, _Both(into, copy)) if copy else into
        self.key.open(self.encrypted, self.pedigree, target)


class _Both:
    def __init__(self, model: Flat, copy: Copy) -> None:
        self._model, self._copy, self.dtype = model, copy, model.dtype

    def write(self, chunks: Iterator[Array], blur: Blur) -> None:
        self._model.write(self._copy.filling(chunks), blur)


@dataclass(frozen=True)
class Outcome:
    """The run's result, still encrypted."""

    model: Candidate
    pick: Candidate
    rounds: int
    bred_in: int  # the round that bred the model
    sigma: float  # of the release noise
    finished: bool  # or else it is the best, or the last, of a run that could not go on
    evaluation: tuple[Sums, ...] = ()
    results: Any = None  # of the joint evaluation, if the sites made one
    evaluators: tuple[str, ...] = ()  # the sites whose tallies are in those sums
    local: Values = field(default_factory=dict)  # the site's own tensors that go with the model

    def release(self, candidate: Candidate, into: nn.Module) -> nn.Module:
        """The only way out of a run for a model: with release noise."""
        genome = Genome(into, workspace=True, local=self.local)
        candidate.key.open(candidate.encrypted, candidate.pedigree, genome, self.sigma)
        return personalise(into, self.local).eval()


def scope_of(run: str, secrets: RunSecrets, settings: Settings) -> Scope:
    pooled = tuple(streams.digest(repr(stage)) for stage in secrets.pooled)
    return Scope(run, secrets.key.info.fingerprint, settings, pooled)


class Opener:
    def __init__(self, run: str, secrets: RunSecrets, settings: Settings, layout: Layout) -> None:
        self._key, self._packing = secrets.key, Packing.in_run(layout, secrets.capacity)
        self.scope = scope_of(run, secrets, settings)

    def candidates(self, families: Sequence[Family], blobs: Sequence[Blob]) -> list[Candidate]:
        genes = self._packing.layout.weight_genes
        pedigrees = [each for family in families for each in family.checked(self.scope, genes)]
        if len(pedigrees) != len(blobs):
            raise RefusedError("the models do not match their pedigrees")
        models = [self._child(blob, self._packing) for blob in blobs]
        rounds = [family.round for family in families for _ in family.children]
        return [
            Candidate(self._key, model, pedigree, self.scope.run, round)
            for model, pedigree, round in zip(models, pedigrees, rounds, strict=True)
        ]

    def statistics(self, total: GroupSum, blobs: Sequence[Blob]) -> Sums:
        """Those of the next stage."""
        if (total.round, len(blobs)) != (len(self.scope.pooled), 1):
            raise RefusedError("the sum is not that of the last stage")
        return self._tally("pool", total, blobs[0])

    def evaluation(
        self, model: Candidate, totals: Sequence[GroupSum], blobs: Sequence[Blob]
    ) -> tuple[Sums, ...]:
        if [total.round for total in totals] != [*range(len(blobs))]:
            raise RefusedError("the sums are not those of the stages so far")
        if any(total.about != model.blob.digest for total in totals):
            raise RefusedError("the evaluation is of another model")
        return tuple(self._tally("evaluation", *pair) for pair in zip(totals, blobs, strict=True))

    def fold(self, total: GroupSum, blob: Blob, seed: bytes) -> Floats:
        total.check("model", self.scope.settings)
        fold = self._child(blob, folds.packing_of(self._packing), Form.SUM)
        return self._key.open_fold(fold, self.scope.source(total), self._packing.layout, seed)

    def _tally(self, purpose: Purpose, total: GroupSum, blob: Blob) -> Sums:
        total.check(purpose, self.scope.settings)
        tally = self._child(blob, total.tally_packing())
        return self._key.open_tally(tally, self.scope.source(total))

    def _child(self, blob: Blob, packing: Packing, form: Form = Form.CHILD) -> EncryptedModel:
        model = EncryptedModel(blob)
        if model.header != self._key.server_key().header(form, packing):
            raise RefusedError("a model is for another key, architecture or use")
        return model
