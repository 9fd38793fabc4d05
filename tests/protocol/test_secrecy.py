"""A server with the run key and all traffic gets whole groups' sums, once, and nothing else."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from cheating import Cheat, Judging, likeness
from hypothesis import given
from hypothesis import strategies as st
from support import Federation

from fedga_secure.aggregation import group_rule
from fedga_secure.errors import MismatchError, RefusedError
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol import messages as m
from fedga_secure.protocol import tickets
from fedga_secure.protocol.envelope import digest_of, verify
from fedga_secure.protocol.pedigree import GroupSum
from fedga_secure.protocol.server import sums
from fedga_secure.protocol.server.state import Progress, State
from fedga_secure.settings.run import Settings

NOISE = 0.65  # a correlation that 60 random values stay under


def training(cheat, names="abcdef"):
    """A request to train, and the tickets that answer it."""
    packet = cheat.changed(cheat.until("train").asked["a"])
    return packet, cheat.tickets(packet, names)


def context_of(cheat, packet, group):
    description = GroupSum(
        purpose="model",
        round=1,
        exchange=verify(packet.head, cheat.coordinator.public).exchange,
        request=digest_of(packet.head),
        members=tuple(each.member for each in group),
    )
    return cheat.opener.scope.source(description).context


def assert_refused(answer, cause):
    assert (answer.reply.body.kind, answer.packet.blobs) == ("decline", ())
    assert cause in str(answer.error)


@pytest.mark.parametrize("scheme", ["ckks", "paillier"])
@pytest.mark.parametrize("kind", ["train", "pool"])
def test_only_a_whole_group_opens(scheme, kind):
    cheat = Cheat(4, scheme=scheme)
    cheat.fill(offered := cheat.until(kind))
    cheat.fill(collected := cheat.until("collect"))
    bodies = {name: each.body for name, each in offered.received.items()}
    shape = getattr(bodies["a"], "shape", None)
    offers = {name: body.offer for name, body in bodies.items()}
    bound = collected.asked["a"].envelope.body.bound
    description, _ = sums.describe(
        "pool" if shape else "model", 0 if shape else 1, offered, offers, shape, bound
    )
    context = cheat.opener.scope.source(description).context
    for count in range(1, 5):
        for positions in itertools.combinations(range(4), count):
            names = ["abcd"[at] for at in positions]
            found = cheat.pry([collected.received[n].packet for n in names], context, positions, 4)
            learners = [cheat.learners[name] for name in names]
            secret = np.sum([each.numbers if shape else each.weights for each in learners], 0)
            assert (
                likeness(found, secret) > 0.999 if count == 4 else likeness(found, secret) < NOISE
            )


def test_a_large_group_is_masked_too():
    cheat = Cheat(12)
    packet, signed = training(cheat, cheat.learners)
    uploads = [cheat.collect(name, signed.values()).packet for name in signed]
    context = context_of(cheat, packet, signed.values())
    for count in (1, 6, 11, 12):
        found = cheat.pry(uploads[:count], context, range(count), 12)
        secret = sum(each.weights for each in [*cheat.learners.values()][:count])
        assert likeness(found, secret) > 0.999 if count == 12 else likeness(found, secret) < NOISE


@given(st.integers(3, 60), st.integers(3, 20), st.integers(0, 60))
def test_colluders_cannot_cut_the_ring_of_masks(count, min_size, gap):
    """Their best try is two runs of neighbours."""
    min_size = min(min_size, count)
    run = (min_size - 2) // 2
    colluders = {*range(run), *((run + gap + at) % count for at in range(min_size - 2 - run))}
    honest = set(range(count)) - colluders
    reached = {min(honest)}
    for _ in honest:
        reached |= honest & {p for at in reached for p in tickets.partners(at, count, min_size)}
    assert reached == honest


@given(st.lists(st.integers(1, 10**9), min_size=5, max_size=9), st.integers(3, 5))
def test_no_colluders_leave_one_member_with_too_large_a_share(samples, min_size):
    weights = [
        *group_rule.weights(dict(enumerate(samples)), Settings(min_group_size=min_size)).values()
    ]
    for honest in itertools.combinations(weights, len(weights) - (min_size - 2)):
        assert max(honest) <= 0.6 * sum(honest) + 1e-3


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("ab", "fewer than 3"),
        ("abb", "twice"),
        ("acb", "out of order"),
        ("bcd", "does not list this site's ticket"),
    ],
)
def test_a_bad_group_is_refused(names, cause):
    cheat = Cheat()
    _, signed = training(cheat)
    assert_refused(cheat.collect("a", [signed[name] for name in names]), cause)


@pytest.mark.parametrize("forgery", ["ticket", "samples", "signer", "stranger"])
def test_a_partner_cannot_be_made_up(forgery):
    cheat = Cheat()
    packet, signed = training(cheat)
    member, signature = signed["c"]
    changes = {
        "ticket": {"ticket": bytes(range(32))},
        "samples": {"samples": 1},
        "stranger": {"name": "z"},
    }
    member = member._replace(**changes.get(forgery, {}))
    if forgery in ("signer", "stranger"):
        signature = Identity("c").sign(tickets.statement(digest_of(packet.head), member))
    answer = cheat.collect("a", [signed["a"], signed["b"], m.SignedMember(member, signature)])
    assert_refused(answer, "not in the roster" if forgery == "stranger" else "not signed")


def test_sites_that_got_differing_requests_do_not_upload_together():
    cheat = Cheat()
    question = cheat.until("train").asked["a"]
    packet = cheat.changed(question)
    envelope = verify(packet.head, cheat.coordinator.public)
    other = envelope.answer(envelope.body.model_copy(update={"margin": 0.25}), cheat.agreement)
    signed = cheat.tickets(other.sign(cheat.coordinator, packet.blobs), "a")
    signed |= cheat.tickets(packet, "bc")
    assert_refused(cheat.collect("a", signed.values()), "not signed for this request")


def test_differing_group_lists_leave_only_noise():
    """Each pair is told of each other, so every mask would cancel if it ignored the list."""
    cheat = Cheat(scheme="paillier")  # where nothing but the masks depends on the context
    lists = {"a": "abc", "b": "abcd", "c": "abcd", "d": "bcd"}
    _, signed = training(cheat)
    uploads = [cheat.collect(n, [signed[each] for each in lists[n]]).packet for n in lists]
    secret = sum(cheat.learners[name].weights / len(lists[name]) for name in lists)
    assert likeness(cheat.pry(uploads), secret) < NOISE


def test_pinned_groups_cannot_be_changed():
    cheat = Cheat(groups=[[*"ace"], [*"bdf"]])
    _, signed = training(cheat)
    assert_refused(cheat.collect("a", [signed[name] for name in "abc"]), "pin")
    assert cheat.collect("b", [signed[name] for name in "bdf"]).packet.blobs


def test_an_honest_server_keeps_to_pinned_groups():
    federation = Federation(6, groups=[[*"fca"], [*"bde"]], rounds=4)
    federation.fill(federation.until("train"), skip="a")
    federation.fill(federation.until("train"), skip="a")
    federation.until()
    groups = [["".join(group) for group in record.groups] for record in federation.records]
    assert groups == [["bde"], ["bde"], ["acf", "bde"], ["acf", "bde"]]


@pytest.mark.parametrize("restart", [False, True])
def test_there_is_no_second_upload_for_a_round(restart):
    cheat = Cheat().keep_journals()
    question = cheat.until("train").asked["a"]
    signed = cheat.tickets(cheat.changed(question), "abcd")
    assert cheat.collect("a", [signed[name] for name in "abc"]).packet.blobs
    if restart:
        cheat.restart("a")
    assert_refused(cheat.collect("a", [signed[name] for name in "abd"]), "not expected now")
    assert_refused(cheat.participants["a"].answer(cheat.changed(question)), "already uploaded")


def test_a_ticket_does_not_outlive_a_refusal_or_another_request():
    cheat = Cheat()
    _, signed = training(cheat)
    group = [signed[name] for name in "abc"]
    cheat.collect("a", group[:2])
    cheat.ask("b", m.Pool(stage=1, last=None))
    assert_refused(cheat.collect("a", group), "not expected now")
    assert_refused(cheat.collect("b", group), "no ticket open")


@pytest.mark.parametrize("restart", [False, True])
def test_a_replayed_request_is_refused(restart):
    cheat = Cheat().keep_journals()
    packet, _ = training(cheat)
    if restart:
        cheat.restart("a")
    with pytest.raises(RefusedError, match="replayed"):
        cheat.participants["a"].answer(packet)


def test_a_colluder_cannot_change_its_share_between_rounds():
    cheat = Cheat(3)
    cheat.fill(cheat.until("train"))
    packet = cheat.changed(cheat.until("train").asked["a"])
    signed = cheat.tickets(packet, "abc")
    member = signed["c"].member._replace(samples=1)
    signature = cheat.identities["c"].sign(tickets.statement(digest_of(packet.head), member))
    answer = cheat.collect("a", [signed["a"], signed["b"], m.SignedMember(member, signature)])
    assert_refused(answer, "sample count of 'c' has changed")


def test_statistics_are_not_summed_again_with_other_sites():
    cheat = Cheat(4)
    cheat.until("train")
    signed = cheat.tickets(cheat.sign(m.Pool(stage=0, last=None)), "abc")
    assert_refused(cheat.collect("a", signed.values()), "summed with other sites")


def pools(cheat):
    """Whether site a adds its statistics to the sum."""
    cheat.fill(cheat.until("pool"))
    answer = cheat.participants["a"].answer(cheat.until("collect").asked["a"].packet)
    assert answer.packet.blobs or "--pool-again" in str(answer.error)
    return bool(answer.packet.blobs)


def test_nor_in_another_run_though_the_data_has_changed():
    Cheat(4).keep_journals().until("train")
    again = Cheat(3).keep_journals()
    again.learners["a"].numbers[0] += 1
    assert not pools(again)
    assert pools(Cheat(4).keep_journals())


@pytest.mark.parametrize(("samples", "allowed"), [(101, False), (97, False), (150, True)])
def test_nor_with_the_same_sites_and_a_few_more_people(samples, allowed):
    Cheat(3).keep_journals().until("train")
    again = Cheat(3)
    again.learners["a"].samples = samples
    assert pools(again.keep_journals()) == allowed


def test_the_operator_can_allow_that_once():
    Cheat(4).keep_journals().until("train")
    again = Cheat(5).keep_journals()
    again.restart("a", pool_again=True)
    assert pools(again)
    again.restart_server(State(Progress(terms=again.progress.terms)))
    again.fill(again.until("invite"), skip="e")
    assert not pools(again)


def test_an_evaluation_with_other_sites_than_in_the_last_run_is_left_out():
    first = Cheat(4, kind=Judging, rounds=1).keep_journals()
    first.until()
    again = Cheat(4, kind=Judging, rounds=1).keep_journals()
    again.fill(again.until("evaluate"), skip="d")
    again.until()
    assert first.participants["a"].outcome.evaluation
    assert again.participants["a"].outcome.finished
    assert not again.participants["a"].outcome.evaluation


def test_a_site_that_has_trained_is_not_talked_into_another_run():
    cheat = Cheat(3)
    cheat.fill(cheat.until("train"))
    cheat.restart_server(State(Progress(terms=cheat.progress.terms)))
    answer = cheat.participants["a"].answer(cheat.until("invite").asked["a"].packet)
    assert isinstance(answer.error, MismatchError)
    assert answer.reply.body == m.Decline(problem="run")


def test_a_site_that_was_dealt_other_statistics_uploads_only_noise():
    cheat = Cheat(3, scheme="paillier")
    cheat.until("train")
    run, secrets = cheat.progress.run, cheat.secrets
    cheat.vaults["a"].forget(run)
    cheat.vaults["a"].put(run, replace(secrets, pooled=((0,) * 60,)))
    packet = cheat.sign(
        m.Train(family=cheat.progress.families["candidates"], margin=0),
        [cheat.server.state.models["candidates"][0].blob],
    )
    signed = cheat.tickets(packet, "abc")
    uploads = [cheat.collect(name, signed.values()).packet for name in signed]
    secret = sum(each.weights for each in cheat.learners.values())
    assert likeness(cheat.pry(uploads), secret) < NOISE


def test_an_upload_is_audited_once():
    """With forged folds, each answer would be a chosen projection of the site's update."""
    cheat = Cheat(3)
    question = cheat.until("audit").asked["a"]
    assert not cheat.participants["a"].answer(question.packet).error
    cheat.collect("a", [])
    assert_refused(cheat.participants["a"].answer(cheat.changed(question)), "last upload")


def test_an_audit_lists_a_sum_once():
    cheat = Cheat(3)
    question = cheat.until("audit").asked["a"]
    blobs, totals = question.packet.blobs * 2, question.envelope.body.sums * 2
    answer = cheat.participants["a"].answer(cheat.changed(question, blobs, sums=totals))
    assert_refused(answer, "twice")


def test_a_site_trains_with_the_statistics_that_its_upload_is_bound_to():
    cheat = Cheat(3)
    cheat.fill(cheat.until("train"))
    inbox, longer = cheat.until("train"), ((0,) * 60, (1,))
    cheat.vaults["a"].put(cheat.progress.run, replace(cheat.secrets, pooled=longer))
    cheat.reply(inbox, "a")
    assert cheat.learners["a"].pooled == longer


def test_a_site_does_not_score_without_end():
    cheat = Cheat(3, rounds=1)
    question = cheat.until("train").asked["a"]
    answers = [cheat.participants["a"].answer(cheat.changed(question)) for _ in range(60)]
    assert not answers[40].error
    assert_refused(answers[-1], "far more scores")


def test_a_late_joiner_sends_no_statistics_and_gets_the_founders():
    cheat = Cheat(4)
    cheat.fill(cheat.until("invite"), skip="d")
    cheat.until()
    founders = np.sum([cheat.learners[name].numbers for name in "abc"], 0)
    assert [*cheat.learners["d"].pooled] == [tuple(founders)]
    assert "d" in cheat.records[-1].groups[0]
