"""What a site says about its training, and what it refuses to go on with."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cheating import Cheat, assert_refused
from support import Federation, Seeker, flat, vector

import fedga_secure as fedga
from fedga_secure.errors import ConfigError, FormatError
from fedga_secure.protocol import messages as m


class Exact(Seeker):
    """Its loss tells the last bits of a weight."""

    def score(self, model):
        return fedga.Score(1.2341 - 1e-5 * flat(model)[0].item(), 0)


def test_neither_the_scores_nor_the_pick_tell_more_than_four_digits():
    cheat = Cheat(3, kind=lambda seed: Exact())
    cheat.until("train")
    family, blobs = cheat.forged(0, 1, round=1)
    assessed = cheat.ask("a", m.Assess(family=family, margin=0), blobs).reply.body
    assert (assessed.losses, assessed.pick) == ((1.234, 1.234), 0)


def test_a_site_whose_loss_is_not_finite_offers_nothing():
    class Diverged(Seeker):
        def score(self, model):
            return fedga.Score(float("inf"), 0)

    record = Federation(4, {"a": Diverged()}).play_round()
    assert record.left_out == {"a": m.PROBLEMS["range"]}


def test_a_group_is_no_larger_than_the_run_has_room_for():
    """The digits of its buffers would carry into each other."""
    cheat = Cheat(4)
    cheat.until("train")
    run, narrow = cheat.progress.run, replace(cheat.secrets, capacity=3)
    for vault in cheat.vaults.values():
        vault.forget(run)
        vault.put(run, narrow)
    family, blobs = cheat.forged(0, round=0)
    tickets = cheat.tickets(cheat.sign(m.Train(family=family, margin=0), blobs), "abcd")
    assert_refused(cheat.ask("a", tickets.group("abcd")), "larger than the run has room for")


@pytest.mark.parametrize("damaged", [False, True])
def test_local_parameters_that_are_damaged_or_for_another_model_are_refused(damaged):
    def model(local=1):
        return vector(torch.zeros(5), torch.zeros(local))

    training = fedga.Training(local="1")
    federation = Federation(4, models=dict.fromkeys("abcd", model), training=training)
    federation.restart("a")
    federation.play_round()
    if damaged:
        next(Path().glob("*.local")).write_bytes(b"torn")
    federation.restart("a", model=lambda: model(1 if damaged else 2))
    assert "a" in federation.play_round().left_out
    assert isinstance(federation.errors["a"], FormatError if damaged else ConfigError)
    assert "local parameters in" in str(federation.errors["a"])
