"""What is said in a run. `exchanges.py` pairs each request with its replies."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from fedga_secure.crypto.server_key import Digest, KeyInfo
from fedga_secure.genome.layout import MAX_VALUES, Layout
from fedga_secure.learning.learner import MAX_METRICS
from fedga_secure.protocol.pedigree import (
    MAX_CHILDREN,
    Bytes32,
    Family,
    GroupSum,
    Length,
    Member,
    Samples,
    TallyShape,
)
from fedga_secure.protocol.tallies import MAX_EVALUATION_STAGES, MAX_STAGES
from fedga_secure.records import Record
from fedga_secure.settings.run import MAX_GROUPS, MAX_PARTICIPANTS, Name

MAX_ATTACHMENTS = MAX_CHILDREN
DEALT_AT_ONCE = 100
MAX_SCORE = 1e30
MAX_UNITS = 10**9
Stage = Literal["decrypt", "score", "train", "encrypt"]
Seconds = dict[Stage, Annotated[float, Field(ge=0, le=1e7)]]
Figure = Annotated[float, Field(ge=-MAX_SCORE, le=MAX_SCORE)]
Units = Annotated[int, Field(ge=-MAX_UNITS, le=MAX_UNITS)]
Tallies = Annotated[tuple[GroupSum, ...], Field(max_length=MAX_EVALUATION_STAGES)]
Problem = Literal[
    "settings",
    "architecture",
    "start",
    "data",
    "founders",
    "run",
    "refused",
    "no_key",
    "no_model",
    "range",
    "budget",
    "corrupt",
    "failed",
]
PROBLEMS: dict[Problem, str] = {
    "settings": "its settings or roster differ from the server's",
    "architecture": "its model has another architecture or frozen part than the others'",
    "start": "it starts from another earlier run than the others",
    "data": "it was restarted with another number of samples",
    "founders": "it has summed nearly the same statistics before (see --pool-again)",
    "run": "it was started for an earlier run, and must be started again",
    "refused": "it refused the request",
    "no_key": "it no longer holds the run key",
    "no_model": "it no longer holds the model",
    "range": "its parameters or scores are not finite or out of range",
    "budget": "its privacy budget is spent",
    "corrupt": "a model failed its check on decryption",
    "failed": "it failed locally",
}


class Shape(Record):
    """What all sites must have in common, and the server cannot know beforehand."""

    digest: Digest
    weights: int = Field(ge=0, lt=MAX_VALUES // 2)
    statistics: int = Field(ge=0, lt=MAX_VALUES // 2)
    start: str = Field("", max_length=64)  # names the earlier run that it begins from, if any
    frozen: str = Field("", max_length=64)  # tells frozen matrices apart, since they never travel

    @property
    def layout(self) -> Layout:
        return Layout(self.digest, self.weights, self.statistics)


# Joining


class Invite(Record):
    kind: Literal["invite"] = "invite"
    terms: dict[str, Any]
    model: Shape | None  # unknown until the run is founded


class Hello(Record):
    kind: Literal["hello"] = "hello"
    mailbox: bytes = Field(min_length=1216, max_length=1216)
    model: Shape
    samples: Samples


class Deal(Record):
    kind: Literal["deal"] = "deal"
    fresh: bool  # make the key, and encrypt the initial model
    hellos: dict[Name, bytes] = Field(max_length=DEALT_AT_ONCE)  # as their senders signed them


class Sealed(Record):
    """From the dealer to one participant, relayed by the server."""

    kind: Literal["sealed"] = "sealed"
    secrets: bytes


class Dealt(Record):
    kind: Literal["dealt"] = "dealt"
    key: KeyInfo
    sealed: dict[Name, bytes] = Field(max_length=DEALT_AT_ONCE)


class Grant(Record):
    kind: Literal["grant"] = "grant"
    dealer: Name
    sealed: bytes


# Any masked sum: members offer tickets, and are then told who else is in their group.


class Offer(Record):
    ticket: Bytes32
    samples: Samples
    signature: bytes = Field(max_length=80)  # of both and the request, for the partners to check


class SignedMember(NamedTuple):
    member: Member
    signature: Annotated[bytes, Field(max_length=80)]


class Collect(Record):
    kind: Literal["collect"] = "collect"
    group: tuple[SignedMember, ...] = Field(max_length=MAX_PARTICIPANTS)
    bound: Length | None = None  # on a model's update


class Upload(Record):
    kind: Literal["upload"] = "upload"
    seconds: Seconds


# Statistics


class Pool(Record):
    kind: Literal["pool"] = "pool"
    stage: int = Field(ge=0, le=MAX_STAGES)
    last: GroupSum | None  # the stage before, whose sum is attached


class Counted(Record):
    kind: Literal["counted"] = "counted"
    offer: Offer
    shape: TallyShape


# A round


class _Candidates(Record):
    family: Family
    margin: float = Field(ge=0, le=1)  # by which another must beat the first to get picked


class Train(_Candidates):
    kind: Literal["train"] = "train"
    best: int = Field(0, ge=0)  # the round that bred the best model, which may yet be the result


class Scored(Record):
    losses: tuple[Figure, ...] = Field(min_length=1, max_length=MAX_ATTACHMENTS)
    pick: int = Field(ge=0, lt=MAX_ATTACHMENTS)
    fitness: Figure | None  # None where the site's data leaves the metric undefined
    seconds: Seconds


class Report(Scored):
    kind: Literal["report"] = "report"
    offer: Offer
    crowded: bool
    training_loss: Figure | None = None
    metrics: dict[Name, Figure] = Field(default_factory=dict, max_length=MAX_METRICS)
    # Only where the strategy is watchful; `evolution/population.py` says what they are.
    length: float = Field(0, ge=0, le=MAX_SCORE / 2)
    response: float | None = Field(None, ge=-1, le=1)
    breadth: float = Field(1, ge=1, le=1e6)


class Audit(Record):
    """Carries each group's sum, folded."""

    kind: Literal["audit"] = "audit"
    seed: Bytes32
    sums: tuple[GroupSum, ...] = Field(min_length=1, max_length=MAX_GROUPS)


class Audited(Record):
    kind: Literal["audited"] = "audited"
    claim: Units  # how far the site's update goes along its group's
    lengths: tuple[Units, ...] = Field(max_length=MAX_GROUPS)  # of each group's update
    seconds: Seconds


# Closing


class Assess(_Candidates):
    kind: Literal["assess"] = "assess"


class Scores(Scored):
    kind: Literal["scores"] = "scores"


class Evaluate(Record):
    """Carries the final model, then the sums so far."""

    kind: Literal["evaluate"] = "evaluate"
    model: Family
    sums: Tallies


class Delivery(Record):
    """Carries the models, then the sums."""

    models: tuple[Family, ...] = Field(min_length=1, max_length=2)  # global; the site's own pick
    sums: Tallies = ()
    bred_in: int = Field(ge=0)


class Finish(Delivery):
    kind: Literal["finish"] = "finish"


class Suspend(Delivery):
    """The run cannot go on for now. This is its best model so far."""

    kind: Literal["suspend"] = "suspend"


class Close(Record):
    """Everyone who can be reached has the model, so the key is no longer needed."""

    kind: Literal["close"] = "close"


class Retire(Record):
    """Another site saw a check fail."""

    kind: Literal["retire"] = "retire"


class Ready(Record):
    kind: Literal["ready"] = "ready"


class Decline(Record):
    """Says only which kind of problem there was: an exception's text can quote the data."""

    kind: Literal["decline"] = "decline"
    problem: Problem


Request = (
    Invite | Deal | Grant | Pool | Train | Collect | Audit | Assess | Evaluate | Finish | Suspend
) | (Close | Retire)
Reply = Hello | Dealt | Counted | Report | Upload | Audited | Scores | Ready | Decline
Body = Annotated[Request | Reply | Sealed, Field(discriminator="kind")]
