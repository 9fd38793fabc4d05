"""A server with the key can forge any model, and sites refuse one that is too far from the last."""

from cheating import Cheat, assert_refused
from support import Seeker

from fedga_secure.protocol import messages as m

FAR = "much further from the last one"


def after_two_rounds(bound=None):
    """Each has moved every weight by about 0.01. The server may have claimed another `bound`."""
    cheat = Cheat(3, kind=lambda seed: Seeker(rate=0.01))
    cheat.play_round()
    _, tickets = cheat.training()
    honest = 2 * 0.01 * 60**0.5
    cheat.uploads(group := tickets.group("abc", bound=bound or honest))
    cheat.self_masks(tickets.label(group), "abc")
    return cheat


def offered(cheat, value, bred_in=2):
    family, blobs = cheat.forged(value, round=bred_in)
    return cheat.ask("a", m.Train(family=family, margin=0), blobs, round=3)


def test_a_far_candidate_is_refused_before_any_training():
    cheat = after_two_rounds()
    assert_refused(offered(cheat, 1.0), FAR)
    assert cheat.learners["a"].trained == [1, 2]
    assert not offered(cheat, 0.04).error


def test_the_server_cannot_make_room_by_claiming_a_large_bound():
    assert_refused(offered(after_two_rounds(bound=1e6), 5.0), FAR)


def test_nor_by_dating_a_candidate_later_than_the_request():
    assert_refused(offered(after_two_rounds(), 1.0, bred_in=1000), "still to come")


def test_a_far_sibling_is_refused_although_it_scores_best():
    cheat = after_two_rounds()
    family, blobs = cheat.forged(0.03, 1.0, round=2)
    assert_refused(cheat.ask("a", m.Train(family=family, margin=0), blobs, round=3), FAR)
