"""One test for each of the method's twelve claims; docs/claims.md maps them to the code."""

import numpy as np
import pytest
import torch
from support import Federation, Seeker, flat, vector

import fedga_secure as fedga
from fedga_secure.crypto.server_key import ServerKey
from fedga_secure.genome.layout import GENE_SIZE
from fedga_secure.genome.model import Genome
from fedga_secure.protocol import messages
from fedga_secure.protocol.pedigree import Family
from fedga_secure.recipe import Recipe, averaging

TARGETS = {name: Seeker(target, rate=1) for target, name in enumerate("abcdefghi")}
PLAIN_SIBLINGS = {"momentum": 0, "siblings_every": 1}


def second_round(federation):
    federation.fill(federation.until("train"))
    return federation.until("train")


def first_group(federation):
    """Its latest sum, decrypted."""
    whole, progress = averaging(np.ones(1)), federation.progress
    total = federation.server.state.models["ancestors"][0]
    (child,) = ServerKey(progress.key).carry_out(Recipe([[0]], [whole]), [total])
    family = Family.of(progress.ancestors[:1], [whole])
    model = vector(torch.zeros(federation.size))
    federation.opener.candidates([family], [child.blob])[0].load(Genome(model))
    return flat(model)


def test_claim_1_uploads_are_a_population_that_evolves():
    result = fedga.train(
        vector(torch.zeros(5)), [Seeker() for _ in range(6)], rounds=6, strategy="patent"
    )
    fitness = [record.mean_fitness for record in result.history]
    assert fitness == sorted(fitness)
    assert fitness[-1] > fitness[0] / 5


def test_claim_2_selection_crossover_and_mutation_on_encrypted_genes():
    learners = TARGETS | {"j": Seeker(60, rate=0.01)}
    evolution = {"keep": 0.9, "noise": 0.01}
    federation = Federation(10, learners, 2 * GENE_SIZE, strategy="patent", evolution=evolution)
    second_round(federation)
    assert federation.records[0].left_out == {"j": "not among the fittest"}
    for child in federation.candidates():
        first, second = child.view(2, -1)
        assert abs(first.mean() - second.mean()) > 0.002  # each gene has its own blend
        assert first.std() == pytest.approx(0.01, rel=0.1)


def test_claim_3_groups_are_aggregated_before_crossover():
    federation = Federation(9, TARGETS, evolution=PLAIN_SIBLINGS)
    second_round(federation)
    assert [list(group) for group in federation.records[0].groups] == [[*"abc"], [*"def"], [*"ghi"]]
    assert [child[0].item() for child in federation.candidates()] == pytest.approx(
        [4, 5.5, 4, 2.5], abs=0.02
    )


def test_claim_4_the_run_ends_when_a_condition_holds():
    result = fedga.train(vector([0.0]), [Seeker(rate=0)] * 3, rounds=50, patience=3)
    assert len(result.history) == 4
    assert "no better" in result.summary.stop


def test_claim_5_stopping_by_rounds():
    result = fedga.train(vector([0.0]), [Seeker()] * 3, rounds=4)
    assert [record.round for record in result.history] == [1, 2, 3, 4]


def test_claim_6_stopping_by_mean_fitness_before_breeding():
    *before, last = fedga.train(vector([0.0]), [Seeker()] * 3, target_fitness=-0.1).history
    assert max(record.mean_fitness for record in before) < -0.1 <= last.mean_fitness
    assert last.momentum == 0


def test_claim_7_hyperparameters_are_sent_first():
    first = next(Federation(training={"lr": 0.03}).server.steps())
    for question in first.asked.values():
        assert isinstance(question.envelope.body, messages.Invite)
        assert question.envelope.body.terms["training.lr"] == 0.03


@pytest.mark.parametrize(
    ("scheme", "visible"), [("plain", True), ("ckks", False), ("paillier", False)]
)
def test_claim_8_models_travel_as_plaintext_or_ciphertext(scheme, visible):
    """A group's sum has no masks left, so only encryption can hide that its values are equal."""
    federation = Federation(3, dict.fromkeys("abc", Seeker(0.1, rate=1)), 300, scheme=scheme)
    second_round(federation)
    (total,) = federation.server.state.models["ancestors"]
    counts = np.bincount(np.frombuffer(total.blob.read(), np.uint8))
    assert (counts.max() > 0.1 * counts.sum()) == visible


def test_claim_9_a_participant_scores_several_candidates_and_uploads_the_best():
    learners = {name: Seeker(target, rate=1) for target, name in enumerate("abcdefghi")}
    learners |= {"b": Seeker(0, rate=1), "c": Seeker(0, rate=1)}
    federation = Federation(9, learners, evolution=PLAIN_SIBLINGS | {"pick": "without_training"})
    inbox = second_round(federation)
    best = federation.candidates()[3]
    federation.fill(inbox)
    report = inbox.received["a"].body
    assert (len(report.losses), report.pick, learners["a"].trained) == (4, 3, [1])
    federation.until("train")
    assert torch.allclose(first_group(federation), best, atol=1e-4)


def test_claim_10_each_participant_keeps_its_own_pick():
    result = fedga.train(vector([0.0]), TARGETS, rounds=1)
    assert flat(result.model).item() == pytest.approx(4, abs=0.02)
    kept = [flat(result.picks[name]).item() for name in "aei"]
    assert kept == pytest.approx([2.5, 4, 5.5], abs=0.02)


def test_claim_11_every_candidate_is_trained_before_the_pick():
    federation = Federation(6, strategy="patent")
    federation.fill(second_round(federation))
    assert federation.learners["a"].trained.count(2) >= 3


def test_claim_12_the_best_trained_candidate_is_uploaded_with_its_score():
    learners = {name: Seeker(target) for target, name in enumerate("abcdef")}
    federation = Federation(6, learners, strategy="patent", evolution={"keep": 1})
    inbox = second_round(federation)
    candidates = federation.candidates()
    federation.fill(inbox)
    best = {}
    for name, learner in learners.items():
        trained = [vector(each) for each in candidates]
        for model in trained:
            learner.train(model, 2)
        best[name] = min(trained, key=learner.score)
        report = inbox.received[name].body
        assert report.fitness == pytest.approx(learner.score(best[name]).fitness, rel=1e-3)
    federation.until("train")
    expected = torch.stack([flat(best[name]) for name in federation.records[1].groups[0]])
    assert torch.allclose(first_group(federation), expected.mean(0), atol=1e-4)
