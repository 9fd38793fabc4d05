"""A server with the run key and all traffic gets whole groups' sums, and nothing else."""

import itertools

import pytest
from cheating import NOISE, Cheat, Pooling, likeness
from hypothesis import given
from hypothesis import strategies as st

from fedga_secure.aggregation import masks
from fedga_secure.protocol.pedigree import Scope

SCHEMES = pytest.mark.parametrize("scheme", ["ckks", "paillier"])


@SCHEMES
@pytest.mark.parametrize("kind", ["train", "pool"])
def test_only_a_whole_group_opens_and_only_with_every_self_mask(scheme, kind):
    cheat = Cheat(4, kind=Pooling, scheme=scheme)
    tickets = cheat.tickets(cheat.changed(cheat.until(kind).asked["a"]), "abcd")
    label = tickets.label(group := tickets.group("abcd"))
    uploads = cheat.uploads(group)
    self_masks = dict(zip("abcd", cheat.self_masks(label, "abcd"), strict=True))
    scope = Scope(cheat.progress.run, cheat.progress.key.fingerprint, cheat.secrets.pooled_digest)
    subject = scope.subject("pool", 0, 60) if kind == "pool" else None

    def seen(names, unmasked):
        places = cheat.places(group, label, names, subject)
        found = cheat.pry(map(uploads.get, names), map(self_masks.get, unmasked), places)
        numbers = sum(cheat.learners[name].numbers for name in names)
        return likeness(found, numbers if kind == "pool" else cheat.weights(names))

    assert seen("abcd", "abcd") > 0.999
    for count in range(1, 4):
        for names in itertools.combinations("abcd", count):
            assert seen(names, names) < NOISE
            assert seen("abcd", names) < NOISE


def test_a_large_group_is_masked_too():
    cheat = Cheat(12)
    _, tickets = cheat.training()
    label = tickets.label(group := tickets.group(cheat.learners))
    uploads, self_masks = [*cheat.uploads(group).values()], cheat.self_masks(label, group.names)
    for count in (1, 6, 11, 12):
        names = group.names[:count]
        found = cheat.pry(uploads[:count], self_masks[:count], cheat.places(group, label, names))
        seen = likeness(found, cheat.weights(names))
        assert seen > 0.999 if count == 12 else seen < NOISE


@given(st.integers(3, 60), st.integers(3, 20), st.integers(0, 60))
def test_colluders_cannot_cut_the_ring_of_masks(count, min_size, gap):
    """Their best try is two runs of neighbours."""
    min_size = min(min_size, count)
    run = (min_size - 2) // 2
    colluders = {*range(run), *((run + gap + at) % count for at in range(min_size - 2 - run))}
    honest = set(range(count)) - colluders
    reached = {min(honest)}
    for _ in honest:
        reached |= honest & {p for at in reached for p in masks.partners(at, count, min_size)}
    assert reached == honest


def test_differing_group_lists_leave_only_noise():
    """Each pair is told of each other, so every mask would cancel if it ignored the list."""
    cheat = Cheat(4, scheme="paillier")  # where nothing but the masks depends on the context
    lists = {"a": "abc", "b": "abcd", "c": "abcd", "d": "bcd"}
    _, tickets = cheat.training()
    uploads, self_masks = [], []
    for name, names in lists.items():
        uploads.append(cheat.ask(name, group := tickets.group(names)).packet)
        self_masks += cheat.self_masks(tickets.label(group), name)
    secret = sum(cheat.weights(name) / len(lists[name]) for name in lists)
    assert likeness(cheat.pry(uploads, self_masks), secret) < NOISE


@pytest.mark.parametrize("told", [{"share": 1000}, {"bound": 1000.0}])
def test_members_who_are_told_another_share_or_bound_leave_only_noise(told):
    """Or else all but one could be told to send next to nothing."""
    cheat = Cheat(3, scheme="paillier")
    _, tickets = cheat.training()
    uploads, self_masks = [], []
    for name in "abc":
        group = tickets.group("abc", **{} if name == "a" else told)
        uploads.append(cheat.ask(name, group).packet)
        self_masks += cheat.self_masks(tickets.label(group), name)
    found = cheat.pry(uploads, self_masks)
    assert max(likeness(found, cheat.weights(names)) for names in ("a", "abc")) < NOISE


@SCHEMES
def test_an_upload_that_was_not_revealed_stays_noise_to_the_holder_of_the_key(scheme):
    """The server has all four uploads, and says that d's is missing to get a sum without it."""
    cheat = Cheat(4, scheme=scheme)
    _, first = cheat.training()
    four = first.group("abcd")
    old_uploads = cheat.uploads(four)
    of_d = cheat.self_masks(first.label(four), "d")

    second = cheat.retried(first, "abc")
    label = second.label(three := second.group("abc"))
    uploads, self_masks = cheat.uploads(three).values(), cheat.self_masks(label, "abc")
    found = cheat.pry(uploads, self_masks, cheat.places(three, label, "abc"))
    assert likeness(found, cheat.weights("abc")) > 0.999

    # A self mask that served both attempts would open the first sum too, and so show d.
    places = cheat.places(four, first.label(four), "abcd")
    for known in (of_d, of_d + self_masks):
        found = cheat.pry(old_uploads.values(), known, places)
        assert likeness(found, cheat.weights("abcd")) < NOISE


def test_without_the_key_two_groups_sums_do_not_show_their_difference():
    """They would if the groups shared their polynomials."""
    cheat = Cheat(6)
    _, tickets = cheat.training()
    sums = []
    for names in ("abc", "def"):
        uploads = cheat.uploads(group := tickets.group(names)).values()
        sums.append(cheat.pry(uploads, cheat.self_masks(tickets.label(group), names)))
    difference = (sums[0] - sums[1] + 1) % 2 - 1
    assert likeness(difference, cheat.weights("abc") - cheat.weights("def")) < NOISE
