"""Real sites and a real server, with a script for what the sites report and when they fail."""

from support import NAMES, Federation, Seeker


class Scripted(Federation):
    def __init__(self, count, samples=None, learners=None, **settings):
        sizes = zip(NAMES, samples or [100] * count, strict=False)
        learners = learners or {name: Seeker(samples=size, rate=0.1) for name, size in sizes}
        super().__init__(count, learners, **{"rounds": 99, "scheme": "plain"} | settings)
        self.bound = None  # of the last round's updates
        self._inbox = self.until("train")

    @property
    def state(self):
        return self.progress.evolution

    @property
    def excluded(self):
        return sorted(self.state.defence.excluded)

    @property
    def children(self):
        """How many the last round bred."""
        return len(self.progress.families["candidates"].children)

    def play(self, loss=None, says=None, absent=(), dropping=(), liars=()):
        """Run one round, and return its record.

        `loss` and `says` give, for a name, its loss and other fields of its report. The `absent`
        do not report, the `dropping` do not upload, and `liars` make false claims in the audit.
        """
        round = len(self.records) + 1
        self._loss, self._says, self._liars = loss or (lambda name: 1 / round), says, liars
        silent = {"train": absent, "collect": dropping}
        self.misses = lambda name, request: name in silent.get(request.body.kind, ())
        while len(self.records) < round:
            self.fill(self._inbox)
            self._inbox = self.until("train")
        return self.records[-1]

    def reply(self, inbox, name):
        request = inbox.asked[name].envelope.body
        if request.kind == "collect":
            self.bound = request.bound
        answer = self.participants[name].answer(inbox.asked[name].packet)
        body = answer.reply.body
        if body.kind == "trained":
            changes = {"losses": (float(self._loss(name)),) * len(body.losses)}
            changes |= self._says(name) if self._says else {}
        elif body.kind == "audited" and name in self._liars:
            changes = {"claim": body.claim - 200}
        else:
            return answer.packet
        reply = answer.reply.model_copy(update={"body": body.model_copy(update=changes)})
        return reply.sign(self.identities[name], [])


def groups(record):
    """A round's groups, each as a word of its members' names."""
    return sorted("".join(group) for group in record.groups)
