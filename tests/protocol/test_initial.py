"""No one site chooses the initial model, and models that nobody seeded still work."""

import copy
from functools import partial

import pytest
import torch
from cheating import Cheat, assert_refused
from support import NAMES, Federation, Seeker, flat
from torch import nn

from fedga_secure.crypto import release
from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.errors import QuorumError
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.pedigree import UNCHANGED, Parent
from fedga_secure.protocol.server import breeding

ADVICE = "Never take a partner's file on trust"


def mlp():
    return nn.Sequential(nn.Linear(20, 40), nn.ReLU(), nn.Linear(40, 3))


def built(build, seed):
    torch.manual_seed(seed)
    return build()


def trained(seed):
    """From one start, on data of its own."""
    model = built(mlp, 0)
    torch.manual_seed(seed)
    points, optimizer = torch.randn(64, 20), torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), points[:, :3].argmax(1)).backward()
        optimizer.step()
    return model


def new_head():
    head = nn.Linear(3, 2)
    return nn.Sequential(trained(1), head)


ORDINARY = {
    "tiny": lambda: nn.Linear(2, 1),
    "mlp": mlp,
    "cnn": lambda: nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 4, 3)),
    "embedding": lambda: nn.Embedding(30, 8, padding_idx=0),
    "lstm": lambda: nn.LSTM(4, 8),
    "new head": new_head,
    "bf16": lambda: mlp().bfloat16(),
}


def federation_of(copies, **settings):
    models = {n: partial(copy.deepcopy, each) for n, each in zip(NAMES, copies, strict=False)}
    learners = {name: Seeker(rate=0.01) for name in models}
    return Federation(len(copies), learners, models=models, rounds=1, **settings)


def agreed(copies, **settings):
    """The model that round 1 starts from, which every site must train."""
    federation = federation_of(copies, **settings)
    inbox = federation.until("train")
    model = federation.candidate(copy.deepcopy(copies[0]))
    federation.fill(inbox)
    assert not federation.errors
    return model


def assert_stopped(copies):
    federation = federation_of(copies)
    with pytest.raises(QuorumError, match="copies of the initial model differ"):
        federation.until("train")
    assert any(ADVICE in str(error) for error in federation.errors.values())
    assert not any(learner.trained for learner in federation.learners.values())


@pytest.mark.parametrize("noise", [0, release.sigma(64, rounds=1000)])
def test_copies_that_agree_within_the_release_noise_are_used(noise):
    model = trained(1)
    copies = [copy.deepcopy(model) for _ in range(3)]
    for parameter in nn.ModuleList(copies).parameters():
        parameter.data += noise * torch.randn_like(parameter)
    assert torch.allclose(flat(agreed(copies)), flat(model), atol=1e-5 + 6 * noise)


@pytest.mark.parametrize("kind", ORDINARY)
def test_copies_that_nobody_seeded_are_drawn_again(kind, caplog):
    copies = [built(ORDINARY[kind], seed) for seed in range(3)]
    tensors = [each.state_dict().values() for each in (agreed(copies), *copies)]
    for used, *own in zip(*tensors, strict=True):
        used, first, second, third = (each.float() for each in (used, *own))
        if torch.equal(first, second):  # pretrained, or set on purpose
            assert torch.allclose(used, first, atol=1e-5)
            continue
        assert not any(torch.allclose(used, each, atol=1e-4) for each in (first, second, third))
        assert (used[(first == 0) & (second == 0)].abs() < 1e-5).all()
        if used.numel() > 50:
            assert 0.8 < used.std() / first.std() < 1.25
    assert "drawn again from the run's seed" in caplog.text


def test_the_draw_follows_the_runs_seed_and_not_the_sites_copies():
    def drawn(first, seed):
        return agreed([built(mlp, first + at) for at in range(3)], seed=seed)[0].weight.sign()

    assert (drawn(0, seed=1) == drawn(10, seed=1)).all()
    assert (drawn(0, seed=1) == drawn(0, seed=2)).float().mean() < 0.6


def trapped(model):
    """Each unit fires for few rows, and its gradient then shows them (Boenisch et al., 2023)."""
    weight = model[0].weight.data
    weight[weight > 0] *= 0.5
    model[0].bias.data.fill_(-1.5)
    return model


@pytest.mark.parametrize("seeds", [(0, 0, 0), (0, 1, 2)])
def test_a_dealers_trap_weights_are_refused(seeds):
    first, *others = (built(mlp, seed) for seed in seeds)
    assert_stopped([trapped(first), *others])


def test_differing_trained_weights_are_refused():
    assert_stopped([trained(seed) for seed in range(3)])


def test_differing_running_statistics_are_refused():
    copies = [nn.BatchNorm1d(4) for _ in range(3)]
    for each in copies:
        each.running_mean.normal_(std=0.3)
    assert_stopped(copies)


@pytest.mark.parametrize("odd", "abd")
@pytest.mark.parametrize("seeds", [(0, 0, 0, 0), (0, 1, 2, 3)])
def test_one_odd_site_among_four_does_not_stop_the_others(odd, seeds):
    copies = [built(mlp, seed) for seed in seeds]
    trapped(copies[NAMES.index(odd)])
    federation = federation_of(copies)
    federation.until()
    (record,) = federation.records
    assert {*record.groups[0]} == {*"abcd"} - {odd}
    assert record.left_out == {odd: m.PROBLEMS["initial"]}
    assert ADVICE in str(federation.errors[odd])


def test_a_server_cannot_swap_the_model_after_the_comparison():
    cheat = Cheat(3)
    cheat.until("train")
    family, blobs = cheat.forged(0.5, round=0)
    assert_refused(cheat.ask("a", m.Train(family=family, margin=0), blobs), ADVICE)


def test_nor_pass_off_a_chosen_model_as_one_that_round_1_bred():
    cheat = Cheat(3)
    cheat.until("train")
    family, blobs = cheat.forged(0.5, round=1)
    assert_refused(cheat.ask("a", m.Train(family=family, margin=0), blobs), "still to come")


def test_a_site_compares_only_plain_proposals_and_only_a_few():
    """Each answer says whether a decryption is near a known value, which tells about the key."""
    cheat = Cheat(3).keep_journals()
    cheat.until("compare")

    def compared(round):
        family, blobs = cheat.forged(0, round=round)
        return cheat.ask("a", m.Compare(family=family), blobs)

    assert_refused(compared(round=1), "one site's proposal, unchanged")
    assert not any(compared(round=0).error for _ in range(12))
    cheat.restart("a")
    assert_refused(compared(round=0), "far more initial models")


def test_a_site_that_has_trained_neither_proposes_nor_compares():
    cheat = Cheat(3)
    cheat.play_round()
    family, blobs = cheat.forged(0, round=0)
    assert_refused(cheat.ask("a", m.Propose()), "has its initial model")
    assert_refused(cheat.ask("a", m.Compare(family=family), blobs), "has its initial model")


def test_a_new_draw_rests_on_a_groups_worth_of_signed_statements():
    """Or else one site could choose the spread."""
    cheat = Cheat(3, models={name: partial(built, mlp, at) for at, name in enumerate("abc")})
    cheat.until("train")
    signed = cheat.progress.families["candidates"].statements

    def differing(statements):
        proposed = cheat.ask("a", m.Propose(statements=statements))
        parent, upload = Parent.initial(proposed.reply.body.nonce), proposed.packet.blobs[0]
        family, (model,) = breeding.children(
            cheat.server._caller, [parent], [EncryptedModel(upload)], [UNCHANGED]
        )
        family.statements = statements
        return cheat.ask("b", m.Compare(family=family), [model.blob]).reply.body.differing

    assert not differing(signed)
    assert differing({name: signed[name] for name in "ab"})
    hello = cheat.ask("c", m.Invite(terms=cheat.agreement.terms, model=None)).packet.head
    for head, cause in [(signed["b"], "forged"), (hello, "has not said how")]:
        assert_refused(cheat.ask("a", m.Propose(statements=signed | {"c": head})), cause)


@pytest.mark.parametrize("factor", [0.87, 1.15])
def test_no_one_site_sets_the_spread(factor):
    copies = [built(mlp, seed) for seed in range(3)]
    usual = agreed(copies)[0].weight.std()
    copies[0][0].weight.data *= factor
    assert 0.95 < agreed(copies)[0].weight.std() / usual < 1.05


def test_a_site_takes_no_new_draw_of_quite_another_spread_than_its_own():
    copies = [built(mlp, seed) for seed in range(4)]
    copies[3][0].weight.data *= 3
    assert federation_of(copies).play_round().left_out == {"d": m.PROBLEMS["initial"]}


def test_the_model_of_an_earlier_run_is_never_drawn_again():
    federation = federation_of([built(mlp, seed) for seed in range(3)])
    for name in "abc":
        federation.restart(name, start="an earlier run")
    with pytest.raises(QuorumError, match="copies of the initial model differ"):
        federation.until("train")


def test_two_draws_of_a_tiny_tensor_may_agree_by_chance():
    copies = [built(ORDINARY["tiny"], seed) for seed in range(3)]
    copies[1].bias.data.copy_(1.001 * copies[0].bias)
    assert not torch.allclose(agreed(copies).bias, copies[0].bias)


def test_a_narrow_embeddings_padding_stays_zero():
    build = partial(nn.Embedding, 12, 4, padding_idx=0)
    assert agreed([built(build, seed) for seed in range(3)]).weight[0].abs().max() < 1e-5


@pytest.mark.parametrize("oddity", ["forgot to load it", "changed one tensor"])
def test_one_odd_site_cannot_have_the_others_pretrained_part_drawn_again(oddity):
    def with_new_head(base, seed):
        return nn.Sequential(base, built(partial(nn.Linear, 3, 2), seed))

    copies = [with_new_head(trained(1), seed) for seed in range(4)]
    if oddity == "forgot to load it":
        copies[0][0] = built(mlp, 77)
    else:
        copies[0][0][0].weight.data.neg_()
    federation = federation_of(copies)
    inbox = federation.until("train")
    model = federation.candidate(copy.deepcopy(copies[1]))
    federation.fill(inbox)
    assert torch.allclose(flat(model[0]), flat(trained(1)), atol=1e-4)
    assert federation.errors.keys() == {"a"}


def test_asking_again_about_a_proposal_tells_nothing_new():
    cheat = Cheat(3)
    cheat.until("compare")
    family, blobs = cheat.forged(18 * release.sigma(64, rounds=1000), round=0)
    answers = (cheat.ask("a", m.Compare(family=family), blobs, round=at) for at in range(60))
    assert len({answer.reply.body.differing for answer in answers}) == 1
