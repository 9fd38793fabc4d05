"""A site's work in one round: score the candidates, pick one, and train it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedga_secure.errors import RangeError
from fedga_secure.evolution import bounding
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.genome.model import Genome
from fedga_secure.genome.shelf import Copy
from fedga_secure.learning.learner import Learner, Score
from fedga_secure.learning.workbench import Workbench
from fedga_secure.protocol.messages import MAX_SCORE, Seconds, Train
from fedga_secure.protocol.records import timed
from fedga_secure.protocol.site.following import Follower, Origin
from fedga_secure.protocol.site.opening import Candidate
from fedga_secure.protocol.site.personal import Personal
from fedga_secure.protocol.site.updates import Update
from fedga_secure.protocol.site.workspace import Workspace
from fedga_secure.settings.run import Settings

# The share of the room up to max_weight that momentum may use. The rest is for training itself.
_MOMENTUMS_ROOM = 0.25


class Trained(NamedTuple):
    report: dict[str, Any]  # the fields of a Report
    weights: Copy
    update: Update | None  # where the strategy bounds it


class Picker:
    """The model is only a workspace. Local parameters and the follower's cache outlast a round."""

    def __init__(
        self, name: str, settings: Settings, learner: Learner, workspace: Workspace
    ) -> None:
        self._name, self._settings, self._shelf = name, settings, workspace.shelf
        strategy = strategy_for(settings)
        self._bench = Workbench(name, settings.seed, learner, workspace.model)
        self.personal = Personal(name, settings, workspace)
        self.genome = Genome(workspace.model, workspace=True, local=self.personal.tensors)
        largest = self.genome.check(settings.max_weight)
        self._crowded_from = largest + _MOMENTUMS_ROOM * (settings.max_weight - largest)
        count = self.genome.layout.weights
        self._mode, self._is_watched = strategy.pick, strategy.watchful and count > 0
        self._error = bounding.error(count, settings.max_weight)
        # Sites that share a shelf are sent the same first candidate, and one copy does for all.
        is_followed = count > 0 and (strategy.watchful or strategy.refining)
        self._first = self._shelf.room("first", self.genome) if is_followed else None
        self._follower = Follower(name, self.genome, self._shelf, strategy, self._error)
        self._seconds: Seconds = {}
        self._training_loss: float | None = None  # of the model in the workspace
        self.verified: Candidate | None = None  # the last that passed its check

    def assess(self, candidates: Sequence[Candidate], margin: float) -> dict[str, Any]:
        """The fields of a Scores."""
        self._seconds = {}
        scores = self._score_each(candidates)
        pick = _pick(scores, margin)
        return self._report(scores, pick, scores[pick])

    def train(self, candidates: Sequence[Candidate], request: Train, round: int) -> Trained:
        self._seconds = {}
        trains_each = self._mode == "after_training"
        scores = self._score_each(candidates, round if trains_each else None)
        pick = _pick(scores, request.margin)
        if pick:  # training is repeatable, so the best need not be kept in memory
            self.load(candidates[pick])
        response = None
        if self._first and self._mode == "before_training" and not self._settings.per_round:
            origin = Origin.of(request.family, candidates[0], self._name, self._settings)
            with timed(self._seconds, "train"):
                response = self._follower.begin(round, origin, self._first, picked_first=not pick)
        # Even without training, the first population has to come from somewhere.
        trains_pick = self._mode == "before_training" or round == 1
        final = scores[pick]
        if bool(pick) if trains_each else trains_pick:
            self._train(round)
            final = self._score()
        is_crowded = self.genome.check(self._settings.max_weight) > self._crowded_from
        if not math.isfinite(final.loss):
            raise RangeError("the held-out loss is not finite (NaN or infinity)")
        self.personal.keep(candidates[0].run, round, (request.best, candidates[0].bred_in))
        report = self._report(scores, pick, final) | {
            "crowded": is_crowded,
            "training_loss": self._training_loss,
            "metrics": {n: rounded(v) for n, v in final.metrics.items() if math.isfinite(v)},
        }
        weights = self._shelf.lend(self.genome)
        if not self._first:
            return Trained(report, weights, None)
        with timed(self._seconds, "train"):
            update = Update(self._first, weights, self.genome.layout, self._error)
            signs = {"length": update.length, "breadth": self._follower.finish(update)}
        if not self._is_watched:
            return Trained(report, weights, None)
        return Trained(report | signs | {"response": response}, weights, update)

    def load(self, candidate: Candidate, *, copy: Copy | None = None) -> None:
        with timed(self._seconds, "decrypt"):
            candidate.load(self.genome, copy)
        self.personal.restore(candidate.run, candidate.bred_in)
        self.verified, self._training_loss = candidate, None

    def _score_each(
        self, candidates: Sequence[Candidate], train_in: int | None = None
    ) -> list[Score]:
        """Backwards, so that the usual pick is the one left in the model."""
        scores = []
        for candidate in reversed(candidates):
            self.load(candidate, copy=self._first if candidate is candidates[0] else None)
            if train_in:
                self._train(train_in)
            scores.append(self._score())
        return scores[::-1]

    def _train(self, round: int) -> None:
        # How long a private round took tells how many people were drawn for it.
        with timed({} if self._settings.privacy else self._seconds, "train"):
            loss = self._bench.train(round)
        self._training_loss = rounded(loss) if loss is not None and math.isfinite(loss) else None

    def _score(self) -> Score:
        with timed(self._seconds, "score"):
            return self._bench.score()

    def _report(self, scores: list[Score], pick: int, final: Score) -> dict[str, Any]:
        return {
            "losses": tuple(rounded(score.loss) for score in scores),
            "pick": pick,
            "fitness": None if math.isnan(final.fitness) else rounded(final.fitness),
            "seconds": self._seconds,
        }


def _pick(scores: list[Score], margin: float) -> int:
    """By the losses as they are reported, or the server could find them exactly by its margin."""
    losses = [rounded(score.loss) for score in scores]  # NaN counts as the worst
    best = losses.index(min(losses))
    return best if losses[best] < losses[0] - margin * abs(losses[0]) else 0


def rounded(value: float) -> float:
    """An exact function of a decryption would tell the server about the key."""
    return float(f"{max(-MAX_SCORE, min(MAX_SCORE, value)):.4g}")
