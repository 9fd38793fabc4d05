"""What is said in a run. Each request from the server has one kind of reply, or a Decline.

Invite -> Hello        the settings, before anything else
Deal   -> Dealt        one participant seals the run key to newcomers
Grant  -> Tally        each opens it, and encrypts its data's statistics
Pooled -> Ready        each learns their sum
Train  -> Upload       one round
Assess -> Scores       the closing, score-only round
Finish -> Ready        the final model
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from fedga_secure.genome.layout import MAX_VALUES, Layout
from fedga_secure.records import Record
from fedga_secure.schemes.server_key import Digest, KeyInfo
from fedga_secure.settings.run import Name

MAX_SAMPLES = 10**9
MAX_ATTACHMENTS = 16
DEALT_AT_ONCE = 100
MAX_SCORE = 1e30
Stage = Literal["decrypt", "score", "train", "encrypt"]
Figure = Annotated[float, Field(ge=-MAX_SCORE, le=MAX_SCORE)]
Problem = Literal["settings", "refused", "no_key", "range", "corrupt", "failed"]
PROBLEMS: dict[Problem, str] = {
    "settings": "its settings or roster differ from the server's",
    "refused": "it refused the request",
    "no_key": "it no longer holds the run key",
    "range": "its parameters or scores are not finite or out of range",
    "corrupt": "a model failed its check on decryption",
    "failed": "it failed locally",
}


class Shape(Record):
    digest: Digest
    weights: int = Field(ge=0, lt=MAX_VALUES // 2)
    statistics: int = Field(ge=0, lt=MAX_VALUES // 2)

    @property
    def layout(self) -> Layout:
        return Layout(self.digest, self.weights, self.statistics)


class Invite(Record):
    kind: Literal["invite"] = "invite"
    terms: dict[str, Any]


class Hello(Record):
    kind: Literal["hello"] = "hello"
    mailbox: bytes = Field(min_length=1216, max_length=1216)
    model: Shape
    tally: Shape | None
    samples: int = Field(ge=1, le=MAX_SAMPLES)


class Deal(Record):
    kind: Literal["deal"] = "deal"
    fresh: bool  # make the key and encrypt the initial model
    hellos: dict[Name, bytes] = Field(max_length=DEALT_AT_ONCE)  # as their senders signed them


class Sealed(Record):
    """From the dealer to one participant, relayed by the server."""

    kind: Literal["sealed"] = "sealed"
    key: bytes


class Dealt(Record):
    kind: Literal["dealt"] = "dealt"
    key: KeyInfo
    sealed: dict[Name, bytes] = Field(max_length=DEALT_AT_ONCE)


class Grant(Record):
    kind: Literal["grant"] = "grant"
    dealer: Name
    sealed: bytes


class Tally(Record):
    kind: Literal["tally"] = "tally"


class Pooled(Record):
    kind: Literal["pooled"] = "pooled"
    contributors: int = Field(ge=0, le=MAX_SAMPLES)


class Ready(Record):
    kind: Literal["ready"] = "ready"


class _Candidates(Record):
    margin: float = Field(ge=0, le=1)  # by which another must beat the first to get picked


class Train(_Candidates):
    kind: Literal["train"] = "train"


class Assess(_Candidates):
    kind: Literal["assess"] = "assess"


class _Scored(Record):
    losses: tuple[Figure, ...] = Field(min_length=1, max_length=MAX_ATTACHMENTS)
    pick: int = Field(ge=0, lt=MAX_ATTACHMENTS)
    fitness: Figure
    seconds: dict[Stage, Annotated[float, Field(ge=0, le=1e7)]]


class Upload(_Scored):
    kind: Literal["upload"] = "upload"


class Scores(_Scored):
    kind: Literal["scores"] = "scores"


class Finish(Record):
    """Carries the global model, then the participant's own pick if that is another."""

    kind: Literal["finish"] = "finish"


class Decline(Record):
    """Says only which kind of problem there was: an exception's text can quote the data."""

    kind: Literal["decline"] = "decline"
    problem: Problem


Request = Invite | Deal | Grant | Pooled | Train | Assess | Finish
Reply = Hello | Dealt | Tally | Ready | Upload | Scores | Decline
Body = Annotated[Request | Reply | Sealed, Field(discriminator="kind")]
ANSWERS: dict[type[Record], type[Record]] = {
    Invite: Hello,
    Deal: Dealt,
    Grant: Tally,
    Pooled: Ready,
    Train: Upload,
    Assess: Scores,
    Finish: Ready,
}
