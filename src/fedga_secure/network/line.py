"""A site's line to the server: requests in, replies out, and new logins when it breaks."""

import time
from collections.abc import Callable
from pathlib import Path

from fedga_secure.errors import NetworkError, RefusedError
from fedga_secure.network.failures import Unreachable
from fedga_secure.network.node import Dialer, Node, Request
from fedga_secure.protocol.envelope import Packet
from fedga_secure.runtime.coordinator import log
from fedga_secure.storage import sweep

_MOST_BREAKS = 10  # logins in a row that get nothing done
_PAUSE = 1.0  # seconds between tries


class Line:
    """`limit` bounds a request's attachments, and `wait` the seconds without a server."""

    def __init__(self, dialer: Dialer, spool: Path, limit: int, wait: float) -> None:
        self._dialer, self._spool, self._limit, self._wait = dialer, spool, limit, wait
        self._last: tuple[bytes, Packet] | None = None  # a request's head, and the reply
        self._breaks = 0

    def attend(self, answer: Callable[[Packet], Packet], finished: Callable[[], bool]) -> None:
        """Reply to requests until `finished`, which is asked once a reply has gone out."""
        lost_at = None
        while True:
            try:
                with self._dialer.connect() as node:
                    lost_at, self._breaks = None, self._breaks + 1
                    log.info("Connected to %s.", self._dialer.address)
                    while not finished():
                        if request := node.next_request():
                            self._deal_with(node, request, answer)
                        self._breaks = 0
                    return
            except Unreachable as error:
                if finished():
                    return
                if self._breaks >= _MOST_BREAKS:
                    raise NetworkError(
                        f"{error}. That is {self._breaks} times in a row, each after a good login: "
                        "a proxy or firewall on the way may cut off large or slow requests"
                    ) from None
                if lost_at is None:
                    lost_at = time.monotonic()
                    log.warning("%s; trying for %g s", error, self._wait)
                if time.monotonic() - lost_at >= self._wait:
                    raise NetworkError(f"{error}. Join again to go on.") from None
                time.sleep(_PAUSE)

    def _deal_with(self, node: Node, request: Request, answer: Callable[[Packet], Packet]) -> None:
        try:
            if not (packet := node.fetch(request, self._limit, self._spool)):
                return
            # After a lost connection the same request comes again, and gets the same reply.
            if not self._last or self._last[0] != packet.head:
                self._last = packet.head, answer(packet)
        except RefusedError as error:
            log.warning("Refused a message from the server: %s", error)
            node.refuse(request)
            return
        reply = self._last[1]
        sweep(self._spool, keep=reply.blobs)
        if not node.reply(request, reply):
            log.warning("The server did not take the reply: it may have missed the deadline.")
