"""Small models, data and a federation that a test can step through message by message."""

import contextlib
import copy
import csv
import io
import string
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import TensorDataset

import fedga_secure as fedga
from fedga_secure import cli as commands
from fedga_secure.genome.model import Genome
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.cohort import Cohort
from fedga_secure.parties.identity import Identity
from fedga_secure.parties.journal import Journal
from fedga_secure.parties.roster import Roster
from fedga_secure.parties.run_key import Vault
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.protocol.server.run import Server
from fedga_secure.protocol.site.opening import Opener
from fedga_secure.protocol.site.participant import Participant
from fedga_secure.protocol.site.workspace import Models, SiteData, Workspace
from fedga_secure.settings.run import Settings

ROOT = Path(__file__).parent.parent
FEDGA = [sys.executable, "-m", "fedga_secure"]
NAMES = string.ascii_lowercase
SGD = fedga.Training(optimizer="sgd", lr=0.2, local_steps=5)


def vector(*tensors):
    return nn.ParameterList([torch.as_tensor(tensor).clone() for tensor in tensors])


def flat(model):
    return parameters_to_vector(p.detach().double() for p in model.parameters())


def opened(key, encrypted, like, **options):
    model = copy.deepcopy(like)
    key.decrypt(fedga.EncryptedModel.from_bytes(encrypted.to_bytes()), into=model, **options)
    return model


def blobs(sites, rows=100, seed=0):
    """Three well separated classes in four dimensions."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (sites, rows), generator=generator)
    points = torch.randn(sites, rows, 4, generator=generator) + 2.5 * torch.eye(4)[labels]
    return [TensorDataset(x, y) for x, y in zip(points, labels, strict=True)]


class Seeker:
    """A learner that moves every parameter part of the way to a target value."""

    def __init__(self, target=1.0, samples=100, rate=0.3):
        self.target, self.samples, self.rate, self.trained = target, samples, rate, []

    def train(self, model, round):
        self.trained.append(round)
        for parameter in model.parameters():
            parameter.data += self.rate * (self.target - parameter.data)

    def score(self, model):
        loss = float((flat(model) - self.target).square().mean()) + 0.01
        return fedga.Score(loss, -loss)


class Federation:
    """Real sites and a real server. `models` may give a site, by name, a builder of its own."""

    def __init__(self, count=4, learners=None, size=5, models=None, **settings):
        self.models = models or {}
        self.identities = {name: Identity(name) for name in NAMES[:count]}
        self.coordinator, self.size = Identity("server"), size
        members = {name: identity.public for name, identity in self.identities.items()}
        self.agreement = Agreement(
            Settings(**{"rounds": 3} | settings), Roster(self.coordinator.public, members)
        )
        self.learners = {name: Seeker() for name in members} | (learners or {})
        self.vaults = {name: Vault() for name in members}
        self.participants = {name: self.participant(name) for name in members}
        self.server = Server(self.coordinator, self.agreement)
        self.records, self.heard, self._steps = [], [], self.server.steps()
        self.errors = {}  # why each site last declined
        # Given a site's name and its request: whether the request is lost, or else the reply.
        self.misses = self.is_unheard = lambda name, request: False

    def participant(self, name, agreement=None, size=None, journal=None, model=None, **options):
        """A learner's `preparation` and `evaluation`, if it has them, are the site's analyses."""
        build = model or self.models.get(name) or (lambda: vector(torch.zeros(size or self.size)))
        learner = self.learners[name]
        analyses = [getattr(learner, each, None) for each in ("preparation", "evaluation")]
        cohort = (
            Cohort.of(learner.samples, getattr(learner, "columns", "")) if any(analyses) else None
        )
        digest = getattr(learner, "digest", "")
        data = SiteData(learner.samples, learner, *analyses, cohort, digest=digest)
        start, durable = options.pop("start", ""), Path() if journal else None
        models = Models(build(), build, start=start, durable=durable)
        workspace = Workspace(models, self.vaults[name], **options)
        agreement = agreement or self.agreement
        return Participant(self.identities[name], agreement, data, workspace, journal)

    def keep_journals(self):
        for name in self.participants:
            self.restart(name)
        return self

    def restart(self, name, *, losing_key=False, **options):
        """With nothing but its journal file, and its key."""
        self.vaults[name] = Vault() if losing_key else self.vaults[name]
        journal = Journal(Path(f"{name}.journal"))
        self.participants[name] = self.participant(name, journal=journal, **options)

    def restart_server(self, state=None):
        self.server = Server(self.coordinator, self.agreement, state or self.server.state)
        self._steps = self.server.steps()

    @property
    def progress(self):
        return self.server.state.progress

    @property
    def secrets(self):
        return next(filter(None, (vault.get(self.progress.run) for vault in self.vaults.values())))

    @property
    def opener(self):
        layout = self.progress.model.layout
        return Opener(self.progress.run, self.secrets, self.agreement, layout)

    def candidate(self, model, index=0):
        """One of the server's, decrypted into a model."""
        blobs = [each.blob for each in self.server.state.models["candidates"]]
        opened = self.opener.candidates([self.progress.families["candidates"]], blobs)
        opened[index].load(Genome(model))
        return model

    def candidates(self):
        """The values of each of the server's."""
        indices = range(len(self.server.state.models["candidates"]))
        return [flat(self.candidate(vector(torch.zeros(self.size)), at)) for at in indices]

    def released(self, name, outcome=None):
        """The values of the model that a site ends with."""
        site = self.participants[name]
        outcome = outcome or site.outcome
        return flat(outcome.release(outcome.model, site._workspace.models))

    def reply(self, inbox, name):
        answer = self.participants[name].answer(inbox.asked[name].packet)
        self.heard.append(answer.packet)
        if answer.error:
            self.errors[name] = answer.error
        return answer.packet

    def fill(self, inbox, skip=(), offline=()):
        """Have the sites reply. The server may ask again those it `skip`s, unlike the `offline`."""
        inbox.offline.update(offline)
        for name, question in inbox.asked.items():
            is_done = name in {*inbox.received, *skip, *offline}
            if not (is_done or self.misses(name, question.envelope)):
                reply = self.reply(inbox, name)
                if not self.is_unheard(name, question.envelope):
                    inbox.receive(name, reply)

    def until(self, kind=None):
        """Run on, and return the next exchange that asks for `kind`, unanswered.

        An analysis's requests also go by their phase: "pool" or "evaluation".
        """
        for step in self._steps:
            asked = step.asked.values() if isinstance(step, Inbox) else ()
            if any(is_for(question.envelope, kind) for question in asked):
                return step
            self._carry_out(step)
        return None

    def play_round(self):
        """Run on until a round closes, and return its record."""
        closed = len(self.records)
        while len(self.records) == closed:
            self._carry_out(next(self._steps))
        return self.records[-1]

    def _carry_out(self, step):
        if isinstance(step, Inbox):
            self.fill(step)
        elif step.record:
            self.records.append(step.record)


def is_for(request, kind):
    return kind in (request.body.kind, getattr(request.body, "phase", ""))


def cli(*arguments):
    """The command line, in this process."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch("sys.argv", ["fedga", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            commands.main()
        except SystemExit as stop:
            code = stop.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def ok(*arguments):
    result = cli(*arguments)
    assert result.code == 0, result.err
    return result.out


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_csv(path, rows, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return Path(path)
