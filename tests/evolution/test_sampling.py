import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scripted import Scripted
from support import NAMES, Federation, Seeker, flat, ok, vector

import fedga_secure as fedga
from fedga_secure.genome.snapshots import SnapshotStore


def run(sites, **options):
    learners = [Seeker() for _ in range(sites)] if isinstance(sites, int) else sites
    return fedga.train(vector(torch.zeros(5)), learners, **{"scheme": "plain"} | options)


def groups_of(history):
    return Counter(tuple(group) for record in history for group in record.groups)


@pytest.mark.parametrize("strategy", ["genetic", "fedavg"])
def test_standing_groups_take_equal_turns_and_the_others_are_left_alone(strategy):
    sites = [Seeker(samples=50 + index) for index in range(36)]
    result = run(sites, per_round=12, rounds=6, strategy=strategy)
    assert {len(record.fitness) for record in result.history} == {12}
    assert {len(site.trained) for site in sites} == {2}
    assert set(groups_of(result.history).values()) == {2}
    summary = result.summary
    assert not (summary.left_out or summary.flagged or summary.regroupings)
    assert len(result.picks) == 36


def test_an_encrypted_run_is_the_twin_of_the_plain_one_and_its_bytes_fall_in_step():
    def sites():
        return [Seeker(target=index / 12) for index in range(12)]

    options = {"rounds": 3, "min_group_size": 3, "evolution": fedga.Evolution(max_groups=1)}
    plain = run(sites(), per_round=4, **options)
    sampled = run(sites(), per_round=4, scheme="ckks", **options)
    everyone = run(sites(), scheme="ckks", **options)
    assert torch.allclose(flat(sampled.model), flat(plain.model), atol=1e-4)
    for way in ("bytes_up", "bytes_down"):
        assert getattr(sampled.summary, way) < 0.35 * getattr(everyone.summary, way)


@pytest.mark.parametrize(("count", "per_round"), [(10, 3), (10, 5), (20, 10), (31, 7), (12, 12)])
@pytest.mark.parametrize("strategy", ["genetic", "fedavg", "patent"])
def test_a_round_has_about_as_many_as_were_wanted(count, per_round, strategy):
    history = run(count, per_round=per_round, rounds=8, strategy=strategy).history
    assert all(record.groups for record in history)
    assert all(abs(len(record.fitness) - per_round) <= 2 for record in history)
    assert len({name for record in history for name in record.fitness}) == count


def test_pinned_groups_take_turns():
    pinned = [tuple(f"site-{3 * group + at:02}" for at in (1, 2, 3)) for group in range(10)]
    result = run(30, per_round=6, rounds=5, groups=pinned)
    assert groups_of(result.history) == Counter(pinned)
    assert not result.summary.regroupings


def test_when_too_few_of_a_sample_report_more_are_asked_and_the_group_is_mended():
    federation = Federation(12, per_round=3, rounds=16, scheme="plain")
    while inbox := federation.until("train"):
        federation.fill(inbox, skip="a")
    records = federation.records
    assert [record.round for record in records if record.groups] == [*range(1, 17)]
    assert {name for record in records for name in record.left_out} == {"a"}
    assert len({name for group in groups_of(records[8:]) for name in group}) == 11


def test_the_server_waits_for_an_offline_site_only_once_it_has_asked_everyone():
    federation, waits = Federation(12, per_round=3, scheme="plain"), []
    with pytest.raises(fedga.FedGAError, match="below quorum"):
        while inbox := federation.until("train"):
            waits.append((len(inbox.asked), inbox.wait(next(iter(inbox.asked))).name))
    assert list(dict.fromkeys(waits)) == [(3, "NOT"), (6, "NOT"), (12, "ALWAYS")]


def test_sites_whose_losses_differ_neither_stop_a_run_nor_pick_its_model():
    class Hard(Seeker):
        def __init__(self, factor):
            super().__init__(rate=0.02)
            self.factor = factor

        def score(self, model):
            loss = self.factor * super().score(model).loss
            return fedga.Score(loss, -loss)

    result = run([Hard(1 + index) for index in range(9)], per_round=3, rounds=12, patience=3)
    assert (result.summary.rounds, result.summary.final_round) == (12, 12)


def test_a_run_that_gets_worse_is_stopped_and_returns_an_earlier_model():
    class Straying(Seeker):
        def train(self, model, round):
            for parameter in model.parameters():
                parameter.data += 0.25

    sites = [Straying() for _ in range(24)]
    result = run(sites, per_round=6, rounds=30, patience=4, strategy="fedavg")
    assert result.summary.rounds < 15
    assert abs(float(flat(result.model).mean()) - 1) < 0.6


def test_a_resumed_run_draws_the_same_groups():
    def stop(record):
        if record.round == 3:
            raise KeyboardInterrupt

    options = {"per_round": 3, "rounds": 6}
    with pytest.raises(KeyboardInterrupt):
        run(12, out="run", on_round=stop, **options)
    resumed, whole = run(12, out="run", resume=True, **options), run(12, **options)
    assert [r.groups for r in resumed.history] == [r.groups for r in whole.history]


def test_sites_that_rest_take_no_room(monkeypatch):
    offsets, reserve = set(), SnapshotStore.reserve

    def noted(*arguments):
        offsets.add((copy := reserve(*arguments)).offset)
        return copy

    def count_blobs(record):
        blobs.append(len([*Path("run/checkpoint").glob("*.blob")]))

    monkeypatch.setattr(SnapshotStore, "reserve", noted)
    blobs = []
    run(30, per_round=3, rounds=10, out="run", on_round=count_blobs)
    assert len(offsets) <= 4  # the candidate, and three trained models
    assert max(blobs) <= 4


def test_a_run_that_breaks_off_hands_every_site_the_latest_model():
    class Broken(Seeker):
        def train(self, model, round):
            raise KeyError

    with pytest.raises(fedga.FedGAError, match="failed in every round") as caught:
        run([Broken(), *(Seeker() for _ in range(11))], per_round=3, rounds=20, out="run")
    result = caught.value.result
    assert result.summary.final_round >= len(result.history) - 1 > 3
    assert [*result.picks.values()] == [result.model] * 12


def test_from_the_command_line():
    ok("run", "--participants", 12, "--per-round", 3, "--rounds", 2, "--out", "run")
    lines = Path("run/history.jsonl").read_text().splitlines()
    assert [len(json.loads(line)["fitness"]) for line in lines] == [3, 3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"per_round": 7}, "there are 6 participants"),
        ({"per_round": 2}, r"needs 3 \(min_group_size\)"),
        ({"per_round": 3, "quorum": 4}, r"needs 4 \(quorum\)"),
        ({"per_round": 3, "evolution": fedga.Evolution(refinement=True)}, "refinement needs"),
    ],
)
def test_what_cannot_be_sampled_is_named(options, cause):
    with pytest.raises(fedga.FedGAError, match=cause):
        run(6, **options)


@pytest.mark.parametrize("per_round", [3, 8])
def test_groups_stay_sound_while_sites_come_and_go(per_round):
    random, names = np.random.default_rng(per_round), NAMES[:20]
    federation = Scripted(20, random.integers(200, 500, 20).tolist(), per_round=per_round)
    for _ in range(30):
        federation.play(absent=["a", *(name for name in names if random.random() < 0.15)])
        standing = federation.state.schedule.waiting + federation.state.membership.groups
        assert min(map(len, standing)) >= 3
        assert max(Counter(name for group in standing for name in group).values()) == 1
    records = federation.records
    assert {name for group in groups_of(records) for name in group} == set(names[1:])
    asked = np.mean([len({*record.fitness, *record.left_out}) for record in records])
    assert 0.8 < asked / per_round < 1.8
