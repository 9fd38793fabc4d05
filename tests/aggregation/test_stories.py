"""A server with the key tells each site another story, and opens whatever it can."""

import itertools
import random

import numpy as np
from cheating import Cheat, Private, Tickets, likeness

from fedga_secure.aggregation.messages import MAX_ATTEMPTS, Retry, Reveal

HONEST, COLLUDER = "abcd", "e"


class Steady(Private):
    """Trains to the same weights every time, which is the best case for the server."""

    def __init__(self, seed):
        super().__init__(seed)
        self.seed = seed

    def train(self, model, round):
        self.random = np.random.default_rng(self.seed)
        super().train(model, round)


class Story:
    """One round, in which the server asks for one group's sum after another."""

    def __init__(self, seed):
        self.chance, self.cheat = random.Random(seed), Cheat(5, kind=Steady)
        self.question = self.cheat.until("train").asked["a"]
        self.groups, self.uploads = {}, {}  # by label, and then by name
        self.self_masks = {name: set() for name in self.cheat.participants}

    def episode(self, attempt):
        cheat, chance = self.cheat, self.chance
        cheat.participants[COLLUDER] = cheat.participant(COLLUDER)  # it keeps to no rule
        names = chance.sample(HONEST, chance.choice([2, 2, 3, 4]))
        offers = {name: self.offer(name, attempt) for name in [*names, COLLUDER]}
        offers = {name: offer for name, offer in offers.items() if offer}
        tickets = Tickets(offers, self.question.envelope.digest, attempt)
        for name in offers:
            hidden = chance.choice([*offers]) if chance.random() < 0.1 else None
            self.collect(name, tickets, sorted(offers.keys() - {hidden}))
        eagerness = chance.choice([0, 0.5, 1, 1])
        for name in offers:
            labels = [label for label, uploads in self.uploads.items() if name in uploads]
            if labels and chance.random() < eagerness:
                self.reveal(name, chance.choice(labels) if chance.random() < 0.1 else labels[-1])

    def offer(self, name, attempt):
        """By whichever way the site gives a ticket: a retry, training again, or a restart."""
        cheat = self.cheat
        if name != COLLUDER and self.chance.random() < 0.3:
            journal = cheat.participants[name].journal
            cheat.participants[name] = cheat.participant(name, journal=journal)
        if attempt and not (answer := cheat.ask(name, Retry(attempt=attempt))).error:
            return answer.reply.body.offer
        answer = cheat.ask_changed(name, self.question)
        if attempt:
            answer = cheat.ask(name, Retry(attempt=attempt))
        return None if answer.error else answer.reply.body.offer

    def collect(self, name, tickets, names):
        label = names and tickets.label(group := tickets.group(names))
        if label and not (answer := self.cheat.ask(name, group)).error:
            self.groups[label] = group
            self.uploads.setdefault(label, {})[name] = answer.packet

    def reveal(self, name, label):
        if not (answer := self.cheat.ask(name, Reveal(label=label))).error:
            self.self_masks[name].add(answer.reply.body.self_mask)

    def opened(self):
        """The honest members of each sum that some choice of revealed self masks really opens."""
        cheat = self.cheat
        for label, group in self.groups.items():
            uploads, places = self.uploads[label].values(), cheat.places(group, label, group.names)
            choices = itertools.product(*(self.self_masks[name] for name in group.names))
            found = (cheat.pry(uploads, self_masks, places) for self_masks in choices)
            if any(likeness(each, cheat.weights(group.names)) > 0.99 for each in found):
                yield set(group.names) - {COLLUDER}


def open_sums(seed):
    story, attempt = Story(seed), 0
    for _ in range(7):
        story.episode(attempt)
        attempt = (attempt + story.chance.choice([0, 1, 1])) % MAX_ATTEMPTS
    return [*story.opened()]


def test_no_two_sums_that_can_be_opened_share_an_honest_member():
    stories = {seed: open_sums(seed) for seed in range(16)}
    for seed, sums in stories.items():
        assert all(len(honest) >= 2 for honest in sums), seed
        assert all(one.isdisjoint(other) for one, other in itertools.combinations(sums, 2)), seed
    assert max(map(len, stories.values())) == 2  # the stories do get as far as the rule allows
