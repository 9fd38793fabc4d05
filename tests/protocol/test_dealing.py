"""A site takes the run key only from a roster member, for this run, and only one."""

from cheating import Cheat, assert_refused

from fedga_secure.protocol import messages as m


def hello(cheat, name):
    return cheat.ask(name, m.Invite(terms=cheat.agreement.terms, model=None)).packet.head


def grant(cheat, name, *, dealer, fresh=False):
    dealt = cheat.ask(dealer, m.Deal(fresh=fresh, hellos={name: hello(cheat, name)})).reply.body
    return m.Grant(dealer=dealer, sealed=dealt.sealed[name])


def test_a_run_has_one_key():
    cheat = Cheat(3)
    cheat.until("train")
    assert_refused(cheat.ask("a", m.Deal(fresh=True, hellos={})), "already has a key")
    cheat.participants["b"] = cheat.participant("b")  # a colluder, that forgets on purpose
    second = grant(cheat, "a", dealer="b", fresh=True)
    assert_refused(cheat.ask("a", second), "already has another key")


def test_a_mailbox_takes_one_delivery():
    cheat = Cheat(3)
    cheat.until("train")
    given = grant(cheat, "a", dealer="b")
    assert not cheat.ask("a", given).error
    cheat.ask("a", m.Close(is_final=False))
    assert_refused(cheat.ask("a", given), "has not asked for a run key")


def test_the_key_is_sealed_only_to_a_site_that_asked_for_it_in_this_run():
    cheat = Cheat(3)
    cheat.until("train")
    ready = cheat.ask("b", m.Close(is_final=False)).packet.head
    assert_refused(cheat.ask("a", m.Deal(fresh=False, hellos={"b": ready})), "has not asked")

    run, cheat.progress.run = cheat.progress.run, "0" * 32
    elsewhere, cheat.progress.run = hello(cheat, "b"), run
    assert_refused(cheat.ask("a", m.Deal(fresh=False, hellos={"b": elsewhere})), "another run")
