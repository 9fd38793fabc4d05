"""Agreeing on the initial model, so that no one site can choose it.

Chosen weights can make a round's sum show single rows. So a site takes a proposed model only if it
agrees with the site's own copy. Where nobody seeded the copies, the tensors that differ are first
drawn again from the run's public seed, with the median of the spreads that the sites have signed.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import median_low

import torch

from fedga_secure.crypto import release
from fedga_secure.crypto.engine import Placement
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import RefusedError
from fedga_secure.genome.model import Genome, shared_genome
from fedga_secure.learning import redrawing
from fedga_secure.learning.redrawing import Draw
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.journal import Entry, Journal
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.envelope import relayed
from fedga_secure.protocol.pedigree import Parent, source_of
from fedga_secure.protocol.site.objections import MisfitError
from fedga_secure.protocol.site.opening import Candidate, Opener
from fedga_secure.protocol.site.workspace import Models

_ROUNDING = 2.0**-7  # relative: another site may hold the model in bf16
_MOST_PROPOSALS = 12  # in a run; a founding takes five at most, and may be interrupted

log = logging.getLogger("fedga_secure")


class InitialModel:
    """One site's copy of the untrained model, against which it holds any proposal."""

    def __init__(self, agreement: Agreement, models: Models, journal: Journal) -> None:
        self._agreement, self._models, self._journal = agreement, models, journal
        self._accepted: str | None = None  # the digest of a proposal

    def propose(
        self, propose: m.Propose, opener: Opener, spool: Path | None
    ) -> tuple[m.Proposed, EncryptedModel]:
        """Encrypt the site's copy, under a context that is never used again."""
        run, nonce = opener.scope.run, os.urandom(32)
        self._check_not_trained(run)
        own = self._own_copy(run, propose.statements)
        own.check(self._agreement.settings.max_weight)
        (label,) = Parent.initial(nonce).sums
        placement = Placement(source_of(opener.scope, 0, label).context)
        return m.Proposed(nonce=nonce), opener.key.upload(own, opener.packing, placement, spool)

    def compare(self, proposed: Candidate, working: Genome) -> m.Compared:
        """Answer the server's question whether a proposal will do."""
        self._check_not_trained(proposed.run)
        return self._compare(proposed, working)

    def check(self, proposed: Candidate, working: Genome) -> None:
        """Refuse to score or train an initial model that differs from the site's copy."""
        if proposed.blob.digest == self._accepted:
            return
        if differing := self._compare(proposed, working).differing:
            name = list(working.names)[differing[0]]
            raise MisfitError(
                "initial",
                f"the run's initial model differs from this site's own copy, first in {name!r}. "
                "All sites must build it the same way, and load any pretrained weights from their "
                "publisher. Never take a partner's file on trust: chosen weights can expose rows",
            )

    def _compare(self, proposed: Candidate, working: Genome) -> m.Compared:
        # The answer tests a decryption, so it is given only of a proposal, and only a few times.
        if not proposed.family.is_proposal:
            raise RefusedError("an initial model must be one site's proposal, unchanged")
        if self._models.is_shared:
            return m.Compared()
        self._count(proposed)
        statements = proposed.family.statements
        own = self._own_copy(proposed.run, statements)
        proposed.load(working)

        # Above the noise of two released copies. It is secret, and the same if the server asks
        # again, so that it measures no error.
        chance = int(proposed.key.keyed_digest("tolerance", proposed.blob.digest), 16) / 2**64
        noise = 12 * (1 + chance) * release.sigma(self._agreement.settings.max_weight, rounds=1000)
        differing, draws, digests = [], {}, {}
        tensors = zip(own.names, own.tensors(), working.tensors(), strict=True)
        for number, (name, mine, theirs) in enumerate(tensors):
            mine, theirs = mine.cpu().float(), theirs.cpu().float()
            if torch.allclose(theirs, mine, rtol=_ROUNDING, atol=noise):
                continue
            differing.append(number)
            is_open = self._may_redraw(name) and not redrawing.are_related(mine, theirs)
            if is_open and not statements and (draw := redrawing.draw_of(mine)):
                draws[number] = tuple(draw)
                digests[number] = proposed.key.keyed_digest("tensor", redrawing.as_bytes(mine))

        if not differing:
            self._accepted = proposed.blob.digest
            if statements:
                log.warning(
                    "The sites' initial models differed, as they do when nobody seeds them. The "
                    "tensors that differed were drawn again from the run's seed."
                )
        return m.Compared(differing=tuple(differing), draws=draws, digests=digests)

    def _own_copy(self, run: str, statements: Mapping[str, bytes]) -> Genome:
        """With those tensors drawn again that the sites have stated, if the site's are so drawn."""
        settings = self._agreement.settings
        own = shared_genome(self._models.initial(), settings.training.local)
        draws = self._median_draws(run, statements)
        for number, (name, tensor) in enumerate(zip(own.names, own.tensors(), strict=True)):
            draw = draws.get(number)
            if draw and self._may_redraw(name) and redrawing.could_be(tensor, draw):
                redrawing.redraw(tensor, draw, [settings.seed, number])
        return own

    def _median_draws(self, run: str, statements: Mapping[str, bytes]) -> dict[int, Draw]:
        """A tensor needs as many statements as a group has members, so no one site sets it.

        One that most of those sites share differed only from an odd proposal, and is kept.
        """
        stated, copies = defaultdict(list), defaultdict[int, Counter[str | None]](Counter)
        for name, head in statements.items():
            if not isinstance(compared := relayed(head, name, run, self._agreement), m.Compared):
                raise RefusedError(f"{name!r} has not said how its tensors were drawn")
            for number, draw in compared.draws.items():
                stated[number].append(draw)
                copies[number][compared.digests.get(number)] += 1
        return {
            number: Draw(*map(median_low, zip(*draws, strict=True)))
            for number, draws in stated.items()
            if len(draws) >= self._agreement.settings.min_group_size
            and 2 * max(copies[number].values()) <= len(draws)
        }

    def _may_redraw(self, name: str) -> bool:
        """Neither an earlier run's model nor running statistics are a random draw."""
        return not self._models.start and "running_" not in name

    def _count(self, proposed: Candidate) -> None:
        digest = proposed.blob.digest
        with self._journal.transaction():
            if digest in (seen := self._journal.of(proposed.run).proposals):
                return
            if len(seen) >= _MOST_PROPOSALS:
                raise RefusedError("the server has proposed far more initial models than it needs")
            self._journal.note(Entry(run=proposed.run, event="proposal", model=digest))

    def _check_not_trained(self, run: str) -> None:
        if "model" in self._journal.of(run).revealed:
            raise RefusedError("this run has its initial model")
