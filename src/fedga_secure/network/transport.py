"""The server's exchanges, as Flower messages to the roster's nodes."""

from collections.abc import Callable, Iterator

from fedga_secure.errors import RefusedError
from fedga_secure.network.link import Delivery, Link
from fedga_secure.protocol.envelope import Packet
from fedga_secure.protocol.inbox import Inbox
from fedga_secure.protocol.messages import Finish, Invite, Train, Upload
from fedga_secure.settings.run import Settings

DEFAULT_DEADLINE = 3600.0
_RECONNECTING = 30.0  # seconds that sites get to come back after the server starts, and at the end


class FlowerTransport:
    def __init__(
        self, link: Link, settings: Settings, on_wait: Callable[[str, list[str]], object]
    ) -> None:
        self._link, self._settings, self._on_wait = link, settings, on_wait

    def exchange(self, inbox: Inbox) -> Iterator[tuple[str, Packet]]:
        link, deadline = self._link, self._settings.deadline or DEFAULT_DEADLINE
        start, waiting, sent = link.clock(), list(inbox.asked), dict[str, Delivery]()
        try:
            while (elapsed := link.clock() - start) < deadline:
                link.changed.clear()
                # Read before the replies are, since a site may reply and leave at once.
                online = {name for name in waiting if link.seats[name].online}
                for name in list(waiting):
                    delivery = sent.get(name)
                    if delivery and delivery.reply:
                        waiting.remove(name)
                        yield name, delivery.reply
                    elif delivery and isinstance(delivery.failure, RefusedError):
                        waiting.remove(name)
                        inbox.refused[name] = f"refused: {delivery.failure}"
                    elif delivery and delivery.failure:
                        raise delivery.failure
                    elif name in online and not self._is_current(name, delivery):
                        packet = inbox.asked[name].packet
                        sent[name] = link.send(name, packet, inbox.payload_limit(name), delivery)
                awaited = [n for n in waiting if n in online or self._is_needed(n, inbox, elapsed)]
                if not awaited:
                    break
                if elapsed > 1:
                    self._on_wait(inbox.asked[awaited[0]].envelope.body.kind, awaited)
                link.changed.wait(0.25)
        finally:
            for name in sent:
                link.withdraw(name)
        for name in waiting:
            if mismatch := link.seats[name].mismatch:
                inbox.refused[name] = mismatch

    def _is_current(self, name: str, delivery: Delivery | None) -> bool:
        """A site that has logged in anew gets its request again."""
        return delivery is not None and delivery.login == self._link.seats[name].logins

    def _is_needed(self, name: str, inbox: Inbox, elapsed: float) -> bool:
        """Whether to wait for a site that is offline. Mostly it holds nobody up."""
        request = inbox.asked[name].envelope
        if isinstance(request.body, Invite):
            return request.round == 0  # the run starts with everyone
        if isinstance(request.body, Train) and len(inbox.replies(Upload)) < self._settings.fewest:
            return True
        if isinstance(request.body, Finish):
            return elapsed < _RECONNECTING
        return not self._link.seats[name].logins and self._link.clock() < _RECONNECTING
