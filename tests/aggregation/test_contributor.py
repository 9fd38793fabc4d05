"""What a site checks before it uploads, and before it lets a sum be opened."""

from pathlib import Path

import pytest
from cheating import Cheat, Pooling, Tickets, assert_refused

from fedga_secure.aggregation import masks
from fedga_secure.aggregation.messages import Retry, Reveal
from fedga_secure.parties.identity import Identity
from fedga_secure.parties.journal import Journal
from fedga_secure.protocol import messages as m


def with_member(group, member, signature):
    """The group, with another in the place of its last member."""
    members, signatures = (*group.members[:-1], member), group.signatures | {member.name: signature}
    return group.model_copy(update={"members": members, "signatures": signatures})


@pytest.mark.parametrize("kind", ["train", "pool"])
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("ab", "fewer than 3"),
        ("abb", "twice"),
        ("acb", "out of order"),
        ("bcd", "does not list this site's ticket"),
    ],
)
def test_a_bad_group_is_refused(kind, names, cause):
    cheat = Cheat(4, kind=Pooling)
    tickets = cheat.tickets(cheat.changed(cheat.until(kind).asked["a"]), "abcd")
    assert_refused(cheat.ask("a", tickets.group(names)), cause)


@pytest.mark.parametrize("forgery", ["ticket", "samples", "signer"])
def test_a_partner_cannot_be_made_up(forgery):
    cheat = Cheat(3)
    _, tickets = cheat.training()
    group, changes = tickets.group("abc"), {"ticket": bytes(range(32)), "samples": 1}
    member, signature = group.members[-1], group.signatures["c"]
    if forgery == "signer":
        signature = Identity("c").sign(masks.statement(tickets.request, 0, member))
    else:
        member = member._replace(**{forgery: changes[forgery]})
    assert_refused(cheat.ask("a", with_member(group, member, signature)), "not signed")


def test_a_stranger_is_refused_even_by_a_member_that_makes_no_mask_with_it():
    cheat = Cheat(12)
    _, tickets = cheat.training()
    group = tickets.group(cheat.learners)
    stranger = group.members[-1]._replace(name="z")
    assert_refused(cheat.ask("f", with_member(group, stranger, b"")), "not in the roster")


def test_a_colluders_ticket_that_would_fix_the_mask_is_refused():
    cheat = Cheat(3)
    _, tickets = cheat.training()
    member = (group := tickets.group("abc")).members[-1]._replace(ticket=bytes(32))
    signature = cheat.identities["c"].sign(masks.statement(tickets.request, 0, member))
    assert_refused(cheat.ask("a", with_member(group, member, signature)), "not a usable key")


def test_a_colluder_cannot_change_its_weight_between_rounds():
    cheat = Cheat(3)
    cheat.fill(cheat.until("train"))
    _, tickets = cheat.training()
    member = (group := tickets.group("abc")).members[-1]._replace(samples=1)
    signature = cheat.identities["c"].sign(masks.statement(tickets.request, 0, member))
    answer = cheat.ask("a", with_member(group, member, signature))
    assert_refused(answer, "sample count of 'c' has changed")


@pytest.mark.parametrize("retrying", [False, True])
def test_sites_that_got_differing_requests_do_not_upload_together(retrying):
    """A second ticket is still tied to the request that the weights were trained for."""
    cheat = Cheat(3)
    question, tickets = cheat.training("bc")
    odd = cheat.tickets(cheat.changed(question, margin=0.25), "a")
    tickets.offers |= odd.offers
    if retrying:
        tickets = cheat.retried(tickets, "abc")
    assert_refused(cheat.ask("a", tickets.group("abc")), "not signed for this request")


def test_tickets_of_two_attempts_do_not_go_together():
    cheat = Cheat(3)
    _, first = cheat.training()
    mixed = Tickets(first.offers | cheat.retried(first, "a").offers, first.request)
    assert_refused(cheat.ask("a", mixed.group("abc")), "not signed for this request")


def test_an_attempt_is_made_once():
    cheat = Cheat(3)
    cheat.training()
    assert not cheat.ask("a", Retry(attempt=2)).error
    assert_refused(cheat.ask("a", Retry(attempt=1)), "made already")


def test_a_ticket_serves_one_upload_and_a_repeated_request_gets_that_one():
    cheat = Cheat(4)
    _, tickets = cheat.training()
    first, again = (cheat.ask("a", tickets.group("abc")).packet.blobs[0] for _ in range(2))
    assert first.digest == again.digest
    assert_refused(cheat.ask("a", tickets.group("abd")), "no ticket open")


def test_a_ticket_does_not_outlive_a_refusal_another_request_or_a_restart():
    cheat = Cheat(3).keep_journals()
    _, tickets = cheat.training()
    cheat.ask("a", tickets.group("ab"))
    cheat.ask("b", m.Close(is_final=False))
    cheat.restart("c")
    for name in "abc":
        assert_refused(cheat.ask(name, tickets.group("abc")), "no ticket open")


def test_a_ticket_is_for_one_run():
    cheat = Cheat(3, kind=Pooling)
    tickets = cheat.tickets(cheat.changed(cheat.until("pool").asked["a"]), "abc")
    cheat.progress.run = "0" * 32
    assert_refused(cheat.ask("a", tickets.group("abc")), "no ticket open")


def test_a_self_mask_is_revealed_only_for_the_sum_that_the_site_last_added_to():
    cheat = Cheat(4)
    _, first = cheat.training()
    reveal = Reveal(label=first.label(group := first.group("abcd")))
    cheat.uploads(group, "bcd")
    second = cheat.retried(first, "bcd")
    cheat.uploads(second.group("bcd"), "c")
    for name in "abc":  # before any upload, after a new ticket, and after a new upload
        assert_refused(cheat.ask(name, reveal), "no upload for that sum")


@pytest.mark.parametrize("restart", [False, True])
def test_a_site_reveals_once_in_a_round(restart):
    cheat = Cheat(4).keep_journals()
    question, tickets = cheat.training()
    cheat.uploads(group := tickets.group("abcd"))
    cheat.self_masks(tickets.label(group), "a")
    if restart:
        cheat.restart("a")
    assert_refused(cheat.ask("a", Retry(attempt=1)), "no ticket open")
    assert_refused(cheat.ask_changed("a", question), "already added to a sum in round 1")
    assert cheat.learners["a"].trained == [1]


def test_two_processes_of_one_site_reveal_once_between_them():
    cheat, sums = Cheat(5), []
    question, path = cheat.until("train").asked["a"], Path("a.journal")
    for names in ("abc", "ade"):
        twin = cheat.participant("a", journal=Journal(path, is_shared=True))
        cheat.participants["a"] = twin
        tickets = cheat.tickets(cheat.changed(question), names)
        cheat.uploads(group := tickets.group(names))
        sums.append((twin, Reveal(label=tickets.label(group))))
    first, second = (twin.answer(cheat.sign(reveal)) for twin, reveal in sums)
    assert not first.error
    assert_refused(second, "already added to a sum in round 1")


@pytest.mark.parametrize("told", [{"share": 1000}, {"bound": 1.0}])
def test_statistics_are_neither_scaled_nor_bounded(told):
    cheat = Cheat(3, kind=Pooling)
    tickets = cheat.tickets(cheat.changed(cheat.until("pool").asked["a"]), "abc")
    assert_refused(cheat.ask("a", tickets.group("abc", **told)), "neither scaled nor bounded")


@pytest.mark.parametrize("restart", [False, True])
def test_statistics_are_summed_again_with_the_same_sites_only(restart):
    """Within a run, not even with sites that differ enough for another study."""
    cheat = Cheat(6, kind=Pooling).keep_journals()
    question = cheat.until("pool").asked["a"]

    def upload(names):
        cheat.ask("a", m.Close(is_final=False))
        tickets = cheat.tickets(cheat.changed(question, partners=()), names)
        return cheat.ask("a", group := tickets.group(names)), tickets.label(group)

    cheat.self_masks(upload("abc")[1], "a")
    if restart:
        cheat.restart("a")
    assert_refused(upload("adef")[0], "summed with other sites")
    assert upload("abc")[0].packet.blobs
