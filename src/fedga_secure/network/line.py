"""A site's line to the server: requests in, replies out, and new logins when it breaks."""

import time
from pathlib import Path
from typing import Protocol

from fedga_secure.errors import NetworkError, RefusedError
from fedga_secure.network.failures import Unreachable
from fedga_secure.network.node import Dialer, Node, Request
from fedga_secure.protocol.envelope import Packet
from fedga_secure.runtime.coordinator import log
from fedga_secure.storage import CHUNK, Blob, sweep

_MOST_BREAKS = 10  # logins in a row that get nothing done
_PAUSE = 1.0  # seconds between tries


class Attendee(Protocol):
    def answer(self, request: Packet) -> Packet:
        """Raises RefusedError if there is to be no reply."""

    def is_done(self) -> bool:
        """Asked once a reply has gone out."""

    def patience(self) -> float:
        """Seconds to go on trying without a server, as things stand."""

    def blobs(self) -> list[Blob]:
        """Those in the spool that it still needs."""


class Line:
    """`limit` bounds the bytes attached to a request."""

    def __init__(self, dialer: Dialer, site: Attendee, spool: Path, limit: int) -> None:
        self._dialer, self._site, self._spool, self._limit = dialer, site, spool, limit
        self._last: tuple[bytes, Packet] | None = None  # a request's head, and the reply
        self._breaks = 0

    def attend(self) -> None:
        # Having freed a block this large, glibc keeps each piece's memory for the next.
        bytes(7 * CHUNK)
        lost_at = None
        while True:
            try:
                with self._dialer.connect() as node:
                    lost_at, self._breaks = None, self._breaks + 1
                    log.info("Connected to %s.", self._dialer.address)
                    while not self._site.is_done():
                        if request := node.next_request():
                            self._deal_with(node, request)
                        self._breaks = 0
                    return
            except Unreachable as error:
                if self._site.is_done():
                    return
                if self._breaks >= _MOST_BREAKS:
                    raise NetworkError(
                        f"{error}. That is {self._breaks} times in a row, each after a good login: "
                        "a proxy or firewall on the way may cut off large or slow requests"
                    ) from None
                if lost_at is None:
                    lost_at = time.monotonic()
                    log.warning("%s; trying for %g s", error, self._site.patience())
                if time.monotonic() - lost_at >= self._site.patience():
                    raise NetworkError(str(error)) from None
                time.sleep(_PAUSE)

    def _deal_with(self, node: Node, request: Request) -> None:
        try:
            if not (packet := node.fetch(request, self._limit, self._spool)):
                return
            # After a lost connection the same request comes again, and gets the same reply.
            if not self._last or self._last[0] != packet.head:
                self._last = packet.head, self._site.answer(packet)
        except RefusedError as error:
            log.warning("Refused a message from the server: %s", error)
            node.refuse(request)
            return
        reply = self._last[1]
        sweep(self._spool, keep=[*reply.blobs, *self._site.blobs()])
        if not node.reply(request, reply):
            log.warning("The server did not take the reply: it may have missed the deadline.")
