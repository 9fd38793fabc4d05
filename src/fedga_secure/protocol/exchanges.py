"""The one table of exchanges. A site may answer any request with a Decline instead."""

from enum import Enum
from typing import NamedTuple

from fedga_secure.protocol import messages as m
from fedga_secure.records import Record


class Wait(Enum):
    """How long the server waits for a site that is offline. For the others, until the deadline."""

    NOT = "not at all"
    BRIEFLY = "long enough to restart"
    FOR_QUORUM = "until enough others have replied"
    ALWAYS = "until the deadline"


class Exchange(NamedTuple):
    replies: tuple[type[Record], ...]
    wait: Wait
    doing: str  # completes "waiting for north ..."
    follows: tuple[type[Record], ...] = ()  # if any: the site's last request was one of these
    uploads: bool = False  # the reply may carry a ciphertext


EXCHANGES: dict[type[Record], Exchange] = {
    m.Invite: Exchange((m.Hello,), Wait.NOT, "to join"),
    m.Deal: Exchange((m.Dealt,), Wait.NOT, "to share the key", uploads=True),
    m.Grant: Exchange((m.Ready,), Wait.NOT, "to take the key", follows=(m.Invite, m.Deal)),
    m.Pool: Exchange((m.Counted, m.Ready), Wait.ALWAYS, "to pool statistics"),
    m.Train: Exchange((m.Report,), Wait.FOR_QUORUM, "to train"),
    m.Collect: Exchange(
        (m.Upload,), Wait.NOT, "to upload", follows=(m.Pool, m.Train, m.Evaluate), uploads=True
    ),
    m.Audit: Exchange((m.Audited,), Wait.NOT, "to audit", follows=(m.Collect,)),
    m.Assess: Exchange((m.Scores,), Wait.FOR_QUORUM, "to score"),
    m.Evaluate: Exchange((m.Counted, m.Ready), Wait.BRIEFLY, "to evaluate"),
    m.Finish: Exchange((m.Ready,), Wait.BRIEFLY, "to fetch the model"),
    m.Suspend: Exchange((m.Ready,), Wait.NOT, "to fetch the best model so far"),
    m.Close: Exchange((m.Ready,), Wait.NOT, "to leave"),
    m.Retire: Exchange((m.Ready,), Wait.NOT, "to retire the key"),
}
