"""A participant's work in one round: score the candidates, pick one, train it, encrypt it."""

import math
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from fedga_secure.errors import RangeError
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.genome.model import Genome
from fedga_secure.protocol.learner import Learner, Score
from fedga_secure.protocol.messages import MAX_SCORE, Scores, Stage, Upload
from fedga_secure.protocol.records import timed
from fedga_secure.protocol.workbench import Workbench
from fedga_secure.schemes.key import Key
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.settings.run import Settings


class Picker:
    """The model is only a workspace, so a round depends on nothing but its request."""

    def __init__(self, name: str, settings: Settings, learner: Learner, model: nn.Module) -> None:
        self._mode, self.genome = strategy_for(settings).pick, Genome(model, workspace=True)
        self._bench = Workbench(name, settings.seed, learner, model)
        self._seconds: dict[Stage, float] = {}

    def assess(self, key: Key, candidates: Sequence[EncryptedModel], margin: float) -> Scores:
        self._seconds = {}
        scores = self._score_each(key, candidates)
        pick = _pick(scores, margin)
        losses, fitness = _report(scores, scores[pick])
        return Scores(losses=losses, pick=pick, fitness=fitness, seconds=self._seconds)

    def train(
        self,
        key: Key,
        candidates: Sequence[EncryptedModel],
        margin: float,
        round: int,
        spool: Path | None,
    ) -> tuple[Upload, EncryptedModel]:
        self._seconds = {}
        mode = self._mode
        scores = self._score_each(key, candidates, round if mode == "after_training" else None)
        pick = _pick(scores, margin)
        if pick:  # training is repeatable, so the best need not be kept in memory
            self._load(key, candidates[pick])
        final = scores[pick]
        # Even without training, the first population has to come from somewhere.
        untrained = mode == "before_training" or (mode == "without_training" and round == 1)
        if untrained or (pick and mode == "after_training"):
            self._train(round)
            final = self._score()
        with timed(self._seconds, "encrypt"):
            upload = key.encrypt(self.genome, spool=spool)
        losses, fitness = _report(scores, final)
        return Upload(losses=losses, pick=pick, fitness=fitness, seconds=self._seconds), upload

    def _score_each(
        self, key: Key, candidates: Sequence[EncryptedModel], train_in: int | None = None
    ) -> list[Score]:
        """Backwards, so that the usual pick is the one left in the model."""
        scores = []
        for candidate in reversed(candidates):
            self._load(key, candidate)
            if train_in:
                self._train(train_in)
            scores.append(self._score())
        return scores[::-1]

    def _load(self, key: Key, candidate: EncryptedModel) -> None:
        with timed(self._seconds, "decrypt"):
            key.decrypt(candidate, self.genome, exact=True)

    def _train(self, round: int) -> None:
        with timed(self._seconds, "train"):
            self._bench.train(round)

    def _score(self) -> Score:
        with timed(self._seconds, "score"):
            return self._bench.score()


def _pick(scores: list[Score], margin: float) -> int:
    losses = [min(MAX_SCORE, score.loss) for score in scores]  # NaN counts as the worst
    best = losses.index(min(losses))
    return best if losses[best] < losses[0] - margin * abs(losses[0]) else 0


def _report(scores: list[Score], final: Score) -> tuple[tuple[float, ...], float]:
    """Rounded, because an exact function of a decryption would tell the server about the key."""
    if not (math.isfinite(final.loss) and math.isfinite(final.fitness)):
        raise RangeError("the held-out loss or fitness is not finite (NaN or infinity)")

    def rounded(value: float) -> float:
        return float(f"{max(-MAX_SCORE, min(MAX_SCORE, value)):.4g}")

    return tuple(rounded(score.loss) for score in scores), rounded(final.fitness)
