"""The one table of exchanges. A site may answer any request with a Decline instead."""

from enum import Enum
from typing import NamedTuple

from fedga_secure.aggregation import messages as summing
from fedga_secure.protocol import messages as m
from fedga_secure.records import Record


class Wait(Enum):
    """How long the server waits for a site that is offline. For the others, until the deadline."""

    NOT = "not at all"
    BRIEFLY = "long enough to connect again"
    FOR_RESTART = "long enough for its machine to restart"
    FOR_QUORUM = "until the deadline, or until enough others have replied"
    ALWAYS = "until the deadline"


class Exchange(NamedTuple):
    """What goes with one kind of request."""

    replies: tuple[type[Record], ...]
    wait: Wait  # unless the server's step says otherwise
    doing: str  # completes "waiting for north ..."


EXCHANGES: dict[type[Record], Exchange] = {
    # Founding
    m.Invite: Exchange((m.Hello,), Wait.NOT, "to join"),
    m.Deal: Exchange((m.Dealt,), Wait.NOT, "to share the key"),
    m.Grant: Exchange((m.Ready,), Wait.NOT, "to take the key"),
    m.Propose: Exchange((m.Proposed,), Wait.NOT, "to propose the initial model"),
    m.Compare: Exchange((m.Compared,), Wait.FOR_QUORUM, "to check the initial model"),
    # Requests that are answered with an offer, and the masked sum that follows
    m.Analyse: Exchange((m.Counted, m.Ready), Wait.ALWAYS, "to add its statistics"),
    m.Train: Exchange((m.Trained,), Wait.FOR_QUORUM, "to train"),
    summing.Collect: Exchange((summing.Upload,), Wait.NOT, "to upload"),
    summing.Retry: Exchange((summing.Offered,), Wait.NOT, "to join a new group"),
    summing.Reveal: Exchange((summing.Revealed,), Wait.NOT, "to reveal its self mask"),
    m.Audit: Exchange((m.Audited,), Wait.NOT, "to audit"),
    # Closing
    m.Assess: Exchange((m.Assessed,), Wait.FOR_QUORUM, "to score"),
    m.Finish: Exchange((m.Ready,), Wait.BRIEFLY, "to fetch the model"),
    m.Suspend: Exchange((m.Ready,), Wait.NOT, "to fetch the best model so far"),
    m.Close: Exchange((m.Ready,), Wait.NOT, "to leave"),
    m.Retire: Exchange((m.Ready,), Wait.NOT, "to retire the key"),
}
