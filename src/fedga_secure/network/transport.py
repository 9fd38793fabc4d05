"""The server's exchanges, as Flower messages to the roster's nodes."""

import math
from collections.abc import Callable, Iterator

from fedga_secure.errors import RefusedError
from fedga_secure.network.link import Delivery, Link
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.exchanges import Wait
from fedga_secure.protocol.server.inbox import Inbox
from fedga_secure.runtime.coordinator import log
from fedga_secure.storage import Blob

DEFAULT_DEADLINE = 3600.0
_RECONNECTING = 30.0  # seconds that sites get to come back after the server starts, and at the end
_RESTARTING = 600.0  # and for one that the joint results need
_MISFITS: set[m.Problem] = {
    "settings",
    "architecture",
    "start",
    "initial",
    "data",
    "partners",
    "run",
}


class FlowerTransport:
    """Waits for each site as the inbox says, and until the deadline at most."""

    def __init__(
        self, link: Link, deadline: float | None, on_wait: Callable[[str, list[str]], object] | None
    ) -> None:
        self._link = link
        self._deadline = deadline or DEFAULT_DEADLINE
        self._on_wait = on_wait

    def exchange(self, inbox: Inbox) -> Iterator[tuple[str, Packet]]:
        """Deliver the inbox's questions, and yield replies by sender until the deadline."""
        sites = self._link.sites
        sent: dict[str, Delivery] = {}
        try:
            yield from self._replies(inbox, sent)
        finally:
            for name in sent:
                self._link.withdraw(name)
        inbox.restarted |= {n for n in sent if sites[n].session not in (None, sent[n].first_asked)}
        for name in inbox.asked.keys() - inbox.received.keys():
            if not sites[name].online:
                inbox.offline.add(name)
            if why_absent := sites[name].why_absent:
                inbox.refused[name] = why_absent

    def blobs(self) -> list[Blob]:
        """Return none, since each site has a spool of its own."""
        return []

    def _replies(self, inbox: Inbox, sent: dict[str, Delivery]) -> Iterator[tuple[str, Packet]]:
        link = self._link
        start, waiting = link.clock(), list(inbox.asked)
        while (elapsed := link.clock() - start) < self._deadline:
            link.changed.clear()
            # Read before the replies are, since a site may reply and leave at once.
            online = {name for name in waiting if link.sites[name].online}
            for name in list(waiting):
                delivery = sent.get(name)
                if delivery and delivery.reply:
                    waiting.remove(name)
                    yield name, delivery.reply
                    self._note_misfit(inbox, name)
                elif delivery and isinstance(delivery.failure, RefusedError):
                    waiting.remove(name)
                    inbox.refused[name] = f"refused: {delivery.failure}"
                elif delivery and delivery.failure:
                    raise delivery.failure
                elif name in online and not self._is_current(name, delivery):
                    packet = inbox.asked[name].packet
                    sent[name] = link.send(name, packet, inbox.payload_limit, delivery)
            awaited = [
                n for n in waiting if n in online or self._is_needed(n, inbox.wait(n), elapsed)
            ]
            if not awaited:
                return
            if self._on_wait and elapsed > 1:
                self._on_wait(inbox.asked[awaited[0]].exchange.doing, awaited)
            link.changed.wait(0.25)

    def _note_misfit(self, inbox: Inbox, name: str) -> None:
        """Such a site leaves. Until it is back, this and not its silence is why it is absent."""
        reply = inbox.received[name].body if name in inbox.received else None
        if isinstance(reply, m.Decline) and reply.problem in _MISFITS:
            self._link.sites[name].why_absent = why_absent = m.PROBLEMS[reply.problem]
            log.warning("%s cannot take part: %s.", name, why_absent)

    def _is_current(self, name: str, delivery: Delivery | None) -> bool:
        """A site that has logged in anew gets its request again."""
        return delivery is not None and delivery.login == self._link.sites[name].logins

    def _is_needed(self, name: str, wait: Wait, elapsed: float) -> bool:
        """Whether to wait for a site that is offline. Mostly it holds nobody up."""
        patience = {
            Wait.ALWAYS: math.inf,
            Wait.FOR_RESTART: _RESTARTING,
            Wait.BRIEFLY: _RECONNECTING,
        }
        if elapsed < patience.get(wait, 0):
            return True
        return not self._link.sites[name].logins and self._link.clock() < _RECONNECTING
