"""The server's loop, the same whether the participants are in this process or far away."""

import logging
from collections.abc import Callable, Iterator
from typing import Protocol

from fedga_secure.errors import RefusedError
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.protocol.server.run import Server
from fedga_secure.report.guarantee import Guarantee
from fedga_secure.report.rounds import reasons
from fedga_secure.report.statement import Statement
from fedga_secure.report.summary import Summary, without_values

log = logging.getLogger("fedga_secure")


class Transport(Protocol):
    def exchange(self, inbox: Inbox) -> Iterator[tuple[str, Packet]]:
        """Deliver the inbox's questions, and yield replies by sender until the deadline."""


def coordinate(
    server: Server,
    transport: Transport,
    save: Callable[[RoundRecord | None], None],
) -> None:
    for step in server.steps():
        if not isinstance(step, Inbox):
            save(step.record)
            continue
        for sender, packet in transport.exchange(step):
            try:
                step.receive(sender, packet)
            except RefusedError as error:
                log.warning("Refused a message from %s: %s", sender, error)


def summarise(
    server: Server,
    history: list[RoundRecord],
    seconds: float,
    stop: str | None = None,
    *,
    networked: bool = True,
) -> Summary:
    progress, agreement = server.state.progress, server.agreement
    stop = stop or progress.stop
    assert progress.model and stop
    regroupings = sum(record.regrouped for record in history)
    return Summary(
        scheme=agreement.settings.scheme,
        strategy=agreement.settings.strategy,
        settings=without_values(progress.terms),
        samples={name: progress.samples.get(name) for name in agreement.roster.participants},
        values=progress.model.layout.values,
        rounds=len(history),
        stop=stop,
        best_round=progress.memory.guard.best_round,
        final_round=progress.final_round,
        final_loss=None if agreement.settings.privacy else progress.final_loss,
        excluded=sorted(progress.memory.watch.excluded),
        left_out=reasons((record.round, record.left_out) for record in history),
        flagged=reasons((record.round, record.flagged) for record in history),
        empty_rounds=[record.round for record in history if not record.groups],
        capped_rounds=[record.round for record in history if record.capped],
        regroupings=regroupings,
        bytes_up=sum(record.bytes_up for record in history),
        bytes_down=sum(record.bytes_down for record in history),
        other_bytes=progress.other_bytes,
        seconds=round(seconds, 3),
        guarantee=Guarantee.agreed(agreement.settings.privacy),
        privacy=Statement(agreement.settings, networked, regroupings).paragraphs(),
    )
