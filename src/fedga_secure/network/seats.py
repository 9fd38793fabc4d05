"""Who is connected. Each identity has one seat, which one `join` holds at a time."""

import asyncio
import threading
import time
from dataclasses import dataclass, field

from fedga_secure.network.greeting import HEARTBEAT

VACANT_AFTER = 2.5 * HEARTBEAT  # seconds of silence before another `join` may have the seat
OFFLINE_AFTER = 20.0  # and before the others stop waiting for it


class AwakeClock:
    """Seconds for which the server was attentive. While it is paused, it can hear nobody."""

    _LONGEST_STEP = 1.0

    def __init__(self) -> None:
        self._lock, self._read_at, self._total = threading.Lock(), time.monotonic(), 0.0

    def __call__(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self._total += min(self._read_at - before, self._LONGEST_STEP)
            return self._total


@dataclass
class Seat:
    name: str
    node_id: int
    clock: AwakeClock
    session: str | None = None  # the holder: a random name that a `join` keeps while it runs
    heard_at: float = 0.0
    logins: int = 0
    excuse: str | None = None  # why its latest caller cannot take part
    mail: asyncio.Event = field(default_factory=asyncio.Event)  # wakes a call for messages

    def _heard_within(self, seconds: float) -> bool:
        return self.session is not None and self.clock() - self.heard_at < seconds

    @property
    def online(self) -> bool:
        return self._heard_within(OFFLINE_AFTER)

    async def is_free_for(self, session: str) -> bool:
        """Waits until the holder is heard from, or has been silent for long enough to be gone."""
        asked_at = self.clock()
        while self.session != session and self._heard_within(VACANT_AFTER):
            if self.heard_at > asked_at:
                return False
            await asyncio.sleep(0.05)
        return True

    def take(self, session: str) -> None:
        self.session, self.heard_at, self.excuse = session, self.clock(), None
        self.logins += 1
