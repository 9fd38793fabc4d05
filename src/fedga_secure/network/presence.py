"""Which sites are connected. Each identity has at most one session: that of one `join`."""

import asyncio
import threading
import time
from dataclasses import dataclass, field

from fedga_secure.network.headers import HEARTBEAT

REPLACEABLE_AFTER = 2.5 * HEARTBEAT  # seconds of silence before another `join` may take over
OFFLINE_AFTER = 20.0  # and before the others stop waiting for it


class AwakeClock:
    """Counts the seconds in which the server ran. While it is paused, it can hear nobody."""

    _LONGEST_STEP = 1.0

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = time.monotonic()
        self._total = 0.0

    def __call__(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self._total += min(self._read_at - before, self._LONGEST_STEP)
            return self._total


@dataclass
class Presence:
    """What the server knows of one site's connection."""

    name: str
    node_id: int
    clock: AwakeClock
    session: str | None = None  # a random name that a `join` keeps while it runs
    heard_at: float = 0.0
    logins: int = 0
    why_absent: str | None = None  # why its latest `join` cannot take part
    has_request: asyncio.Event = field(default_factory=asyncio.Event)

    def _heard_within(self, seconds: float) -> bool:
        return self.session is not None and self.clock() - self.heard_at < seconds

    @property
    def online(self) -> bool:
        """Whether the site is logged in, and was heard from lately."""
        return self._heard_within(OFFLINE_AFTER)

    async def admits(self, session: str) -> bool:
        """Tell whether a session may log in: only once any other has fallen silent."""
        asked_at = self.clock()
        while self.session != session and self._heard_within(REPLACEABLE_AFTER):
            if self.heard_at > asked_at:
                return False
            await asyncio.sleep(0.05)
        return True

    def log_in(self, session: str) -> None:
        """Make this session the site's one."""
        self.session = session
        self.heard_at = self.clock()
        self.why_absent = None
        self.logins += 1
