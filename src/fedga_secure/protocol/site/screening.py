"""Whether a site takes up a signed request at all: it must be fresh, and agreed."""

from fedga_secure.errors import CorruptionError, MismatchError, RefusedError, bullets
from fedga_secure.parties.agreement import Agreement, Shape
from fedga_secure.parties.journal import Entry, Journal, RunNotes
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import Envelope
from fedga_secure.protocol.exchanges import EXCHANGES
from fedga_secure.protocol.site.objections import MisfitError, check_shape
from fedga_secure.settings.run import differences

# Each score tells a little about the data. An honest server repeats empty rounds, and may restart.
_SCORINGS_A_ROUND, _SPARE_SCORINGS = 5, 50


class Screening:
    """The checks that every request must pass, whatever it asks."""

    def __init__(
        self, name: str, samples: int, shape: Shape, agreement: Agreement, journal: Journal
    ) -> None:
        self._name, self._samples, self._shape = name, samples, shape
        self._agreement, self._journal = agreement, journal
        self._last_run: str | None = None
        self._runs_left: set[str] = set()
        self._scorings = 0
        self.committed_to: str | None = None  # the run, once the site has trained or tested

    def check_fresh(self, request: Envelope) -> None:
        """Refuse what deserves no reply at all."""
        if type(request.body) not in EXCHANGES:
            raise RefusedError(f"a {request.body.kind} message is no request")
        if request.run in self._runs_left:
            raise RefusedError("the request is replayed from an earlier run")
        if request.exchange <= self._journal.of(request.run).exchange:
            raise RefusedError("the request is replayed or repeated")

    def take_up(self, request: Envelope) -> None:
        """Note a fresh request, so that it is used up even if it is then refused."""
        self._journal.note(Entry(run=request.run, event="request", exchange=request.exchange))
        before, self._last_run = self._last_run, request.run
        if before and before not in (request.run, self.committed_to):
            self._runs_left.add(before)
        past = self._journal.of(request.run)
        if past.retired:
            raise CorruptionError("this run's key was retired after a failed check")
        if self.committed_to not in (None, request.run):
            # The same first round again, in another group, would single this site's update out.
            raise MisfitError(
                "run", "the server has begun another run; join again to take part in it"
            )
        self._check_agreed(request)
        self._check_unchanged(past)

    def count_scoring(self) -> None:
        """Refuse to score much more often than the rounds need."""
        self._scorings += 1
        if self._scorings > _SCORINGS_A_ROUND * self._agreement.settings.rounds + _SPARE_SCORINGS:
            raise RefusedError("the server has asked for far more scores than its rounds need")

    def _check_agreed(self, request: Envelope) -> None:
        if request.agreement != self._agreement.digest:
            found = ["the settings or the roster were changed during the run"]
            if isinstance(request.body, m.Invite):
                found = differences(self._agreement.terms, request.body.terms, "at the server")
            raise MismatchError(bullets("the server's settings differ from this site's", found))

    def _check_unchanged(self, past: RunNotes) -> None:
        """The site is still the one that joined the run."""
        if past.shape:
            check_shape(self._shape, past.shape)
        if (joined := past.samples.get(self._name, self._samples)) != self._samples:
            raise MisfitError(
                "data",
                f"this site joined the run with {joined:,} samples, which fixed its weight, and "
                f"now has {self._samples:,}. Go on with the same data, or start a new run",
            )
