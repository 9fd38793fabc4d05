"""The server: asks, plans and mixes. It holds no secret key and never imports torch."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fedga_secure.errors import ConfigError, bullets
from fedga_secure.evolution.planner import Plan, Planner
from fedga_secure.evolution.population import Report
from fedga_secure.evolution.strategies import Strategy, strategy_for
from fedga_secure.keys.identity import Identity
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.admission import Questions, admit, require_quorum
from fedga_secure.protocol.envelope import Agreement, Envelope
from fedga_secure.protocol.inbox import Inbox, Question
from fedga_secure.protocol.records import RoundRecord, timed
from fedga_secure.protocol.state import Progress, State
from fedga_secure.schemes.server_key import ServerKey
from fedga_secure.schemes.wire import EncryptedModel
from fedga_secure.settings.run import differences


@dataclass(frozen=True)
class Save:
    """The state must be stored before the run goes on: a round is never planned twice."""

    record: RoundRecord | None = None


class Server:
    def __init__(
        self,
        identity: Identity,
        agreement: Agreement,
        state: State | None = None,
        strategy: Strategy | None = None,
        spool: Path | None = None,
    ) -> None:
        if identity.public != agreement.roster.server:
            raise ConfigError(f"{identity.name!r} is not the roster's server")
        self._identity, self._spool, self.agreement = identity, spool, agreement
        self._settings, self._strategy = (
            agreement.settings,
            strategy or strategy_for(agreement.settings),
        )
        self.state = state or State(Progress(terms=self._settings.terms()))
        self._progress = progress = self.state.progress
        if found := differences(self._settings.terms(), progress.terms, "in the checkpoint"):
            raise ConfigError(bullets("a run resumes only with its own settings", found))
        for revoked in progress.members.keys() - agreement.roster.participants.keys():
            del progress.members[revoked]
        progress.starts += 1
        self._exchanges = count(progress.starts << 32)

    def steps(self) -> Iterator[Inbox | Save]:
        """The whole run. The driver fills each Inbox, and stores the state at each Save."""
        progress = self._progress
        if progress.key is None:
            inbox = yield from self._ask(self._invitations())
            yield from self._admit(inbox)
        yield Save()
        while progress.phase == "train":
            yield from self._round()
        if progress.phase == "assess":
            yield from self._assess()
        yield from self._finish()

    def _ask(
        self, questions: Questions, *, in_round: bool = False
    ) -> Generator[Inbox, None, Inbox]:
        progress, exchange = self._progress, next(self._exchanges)
        signed: dict[int, Question] = {}  # a broadcast is signed once
        for key, (body, models) in {id(each): each for each in questions.values()}.items():
            envelope = Envelope(
                run=progress.run,
                round=progress.round + in_round,
                exchange=exchange,
                agreement=self.agreement.digest,
                body=body,
            )
            packet = envelope.sign(self._identity, [model.blob for model in models])
            signed[key] = Question(envelope, packet)
        asked = {name: signed[id(question)] for name, question in questions.items()}
        inbox = Inbox(self.agreement, progress, asked)
        yield inbox
        for name, decline in inbox.replies(m.Decline).items():
            if decline.problem == "no_key":  # it is invited again, like any newcomer
                progress.members.pop(name, None)
        progress.other_bytes += 0 if in_round else sum(_traffic(inbox))
        return inbox

    def _invitations(self) -> Questions:
        newcomers = self.agreement.roster.participants.keys() - self._progress.members.keys()
        return dict.fromkeys(sorted(newcomers), (m.Invite(terms=self.agreement.terms), ()))

    def _admit(self, invited: Inbox) -> Generator[Inbox, None, dict[str, str]]:
        admission = admit(self.state, invited, self._settings.fewest)
        try:
            questions = next(admission)
            while True:
                questions = admission.send((yield from self._ask(questions)))
        except StopIteration as end:
            return dict(end.value)

    def _round(self) -> Iterator[Inbox | Save]:
        progress, models = self._progress, self.state.models
        request = m.Train(margin=progress.memory.margin), models["candidates"]
        training = dict.fromkeys(sorted(progress.members), request)
        inbox = yield from self._ask({**training, **self._invitations()}, in_round=True)
        uploads = inbox.replies(m.Upload)
        if len(uploads) < self._settings.fewest:
            if inbox.replies(m.Hello):
                yield from self._admit(inbox)
            if progress.members.keys() != training.keys():
                return  # ask again: newcomers, or those who must get the key anew, may be enough
        when = f"round {progress.round + 1}"
        require_quorum(len(uploads), self._settings.fewest, when, inbox.failures())

        plan = self._planner().plan(progress.round + 1, self._reports(uploads))
        seconds: dict[str, float] = {}
        for upload in uploads.values():
            seconds |= {
                stage: seconds.get(stage, 0) + took for stage, took in upload.seconds.items()
            }
        with timed(seconds, "mix"):
            self._carry_out(plan, inbox)
        progress.round, progress.stop = progress.round + 1, plan.stop
        progress.phase = "assess" if plan.stop else "train"
        yield Save(self._record(plan, inbox, seconds))
        if inbox.replies(m.Hello):
            yield from self._admit(inbox)

    def _carry_out(self, plan: Plan, inbox: Inbox) -> None:
        models, recipe = self.state.models, plan.recipe
        assert self._progress.key
        if plan.new_best is not None:
            models["best"] = [models["candidates"][plan.new_best]]
        results = ServerKey(self._progress.key).carry_out(
            recipe,
            [inbox.received[name].models[0] for name in plan.uploads],
            models["ancestors"] if len(recipe.totals) > len(recipe.groups) else [],
            keep=not plan.stop,
            spool=self._spool,
        )
        models["candidates"] = results[: len(recipe.weights)]
        models["ancestors"] = results[len(recipe.weights) :] or models["ancestors"]

    def _record(self, plan: Plan, inbox: Inbox, seconds: dict[str, float]) -> RoundRecord:
        uploads, (up, down) = inbox.replies(m.Upload), _traffic(inbox)
        joining = dict.fromkeys(inbox.replies(m.Hello), "joining")
        return RoundRecord(
            round=self._progress.round,
            mean_fitness=plan.mean_fitness,
            bytes_up=up,
            bytes_down=down,
            candidates=len(next(iter(uploads.values())).losses),
            momentum=plan.momentum,
            fitness={name: upload.fitness for name, upload in uploads.items()},
            losses={name: upload.losses for name, upload in uploads.items()},
            picks={name: upload.pick for name, upload in uploads.items()},
            groups=[group.weights for group in plan.groups],
            regrouped=plan.regrouped,
            left_out=inbox.failures() | joining | plan.left_out,
            refused=[f"{name}: {why}" for name, why in inbox.refused.items()],
            seconds={stage: round(value, 5) for stage, value in seconds.items()},
        )

    def _assess(self) -> Iterator[Inbox | Save]:
        progress, models = self._progress, self.state.models
        assessing = m.Assess(margin=min(0.1, progress.memory.margin)), models["candidates"]
        inbox = yield from self._ask(dict.fromkeys(sorted(progress.members), assessing))
        scores = inbox.replies(m.Scores)
        require_quorum(len(scores), 1, "the closing round", inbox.failures())
        choice = self._planner().choose(progress.round, self._reports(scores))
        if choice is None:
            progress.final_round = progress.memory.guard.best_round
        else:
            progress.final_round, models["best"] = progress.round, [models["candidates"][choice]]
            progress.final_picks = {name: s.pick for name, s in scores.items() if s.pick != choice}
        progress.phase, models["ancestors"] = "finish", []
        yield Save()

    def _finish(self) -> Iterator[Inbox | Save]:
        progress, models = self._progress, self.state.models
        questions = {}
        for name in sorted(progress.members.keys() - progress.delivered):
            pick = progress.final_picks.get(name)
            own = [] if pick is None else [models["candidates"][pick]]
            questions[name] = m.Finish(), models["best"] + own
        inbox = yield from self._ask(questions)
        progress.delivered += inbox.replies(m.Ready)

    def preview(self) -> EncryptedModel:
        """The model that the run would end with if it stopped now. Local runs test it."""
        progress, models = self._progress, self.state.models
        if progress.stop or not self._strategy.momentum:
            return models["candidates"][0]
        assert progress.key
        recipe = self._planner().first_parent()
        return ServerKey(progress.key).carry_out(
            recipe, [], models["ancestors"], spool=self._spool
        )[0]

    def _planner(self) -> Planner:
        assert self._progress.model
        genes = self._progress.model.layout.weight_genes
        return Planner(self._settings, self._strategy, self._progress.memory, genes)

    def _reports(self, replies: dict[str, m.Upload] | dict[str, m.Scores]) -> dict[str, Report]:
        samples = self._progress.members
        return {n: Report(samples[n], r.losses, r.pick, r.fitness) for n, r in replies.items()}


def _traffic(inbox: Inbox) -> tuple[int, int]:
    """Bytes up and down, among those who replied."""
    up = sum(received.packet.size for received in inbox.received.values())
    return up, sum(inbox.asked[name].packet.size for name in inbox.received)
