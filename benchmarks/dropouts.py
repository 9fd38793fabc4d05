"""Runs in which sites miss exchanges at random, through the real protocol under CKKS.

python benchmarks/dropouts.py
"""

import random
from collections import Counter
from unittest import mock

from common import publish, sweep

ROUNDS = 20
UPLOAD, EVERY = "uploads", "every exchange"
# Sites, the chance of a miss, what is missed, and how many runs.
CASES = [
    (5, 0.1, UPLOAD, 20),
    (5, 0.3, UPLOAD, 20),
    (20, 0.3, UPLOAD, 5),
    (100, 0.05, UPLOAD, 3),
    (5, 0.1, EVERY, 5),
    (5, 0.3, EVERY, 5),
    (20, 0.1, EVERY, 3),
    (100, 0.05, EVERY, 1),
    (4, None, UPLOAD, 1),  # one of them always
]


def with_dropouts(case):
    """A site that misses its upload is away for the rest of that round."""
    from synthetic import Idle, model

    import fedga_secure as fedga
    from fedga_secure.runtime.local_transport import LocalTransport

    count, chance, what, seed = case
    draw, exchange = random.Random(seed), LocalTransport.exchange
    away = {}

    def is_away(turn):
        if turn not in away:
            away[turn] = turn[1] == "site-1" if chance is None else draw.random() < chance
        return away[turn]

    def misses(name, request):
        kind, turn = request.body.kind, (request.round, name)
        if what == EVERY:
            return draw.random() < chance
        return kind == "collect" and is_away(turn)

    def lossy(self, inbox):
        for name, packet in exchange(self, inbox):
            if not misses(name, inbox.asked[name].envelope):
                yield name, packet

    with mock.patch.object(LocalTransport, "exchange", lossy):
        try:
            history = fedga.train(model(100), [Idle()] * count, rounds=ROUNDS, seed=seed).history
        except fedga.FedGAError:
            return None
    used = {(each.round, name) for each in history for group in each.groups for name in group}
    if what == EVERY:
        stayed = {(each.round, name) for each in history for name in each.fitness}
    else:
        # A site that is made to rest would have been there as often as any other.
        reported = sorted((each.round, name) for each in history for name in each.fitness)
        stayed = {turn for turn in reported if not is_away(turn)}
    there = Counter(round for round, _ in stayed)
    possible = [each for each in history if there[each.round] >= 3]
    return sum(bool(each.groups) for each in possible), len(possible), len(used), len(stayed)


if __name__ == "__main__":
    cases = [(*case, seed) for *case, runs in CASES for seed in range(runs)]
    results = sweep(with_dropouts, cases)
    heading = ["Sites", "Missed", "Runs that finish", "Rounds with three sites that train"]
    rows = [[*heading, "Uploads used, of those who stayed"]]
    for count, chance, what, runs in CASES:
        finished = [found for seed in range(runs) if (found := results[count, chance, what, seed])]
        trained, possible, used, stayed = map(sum, zip(*finished, strict=True))
        missed = "every upload, by one site" if chance is None else f"{chance:.0%} of {what}"
        shares = f"{trained} of {possible}", f"{used / stayed:.1%}"
        rows.append([count, missed, f"{len(finished)} of {runs}", *shares])
    publish("performance.md", "dropouts", rows)
