"""What a site refuses to take part in at all."""

import pytest
from cheating import Cheat, assert_refused
from support import Federation, Seeker

import fedga_secure as fedga
from fedga_secure.parties.identity import Identity
from fedga_secure.protocol import messages as m
from fedga_secure.protocol.site.participant import Participant
from fedga_secure.protocol.site.workspace import SiteData, Workspace


def test_a_site_needs_the_rosters_key_some_samples_and_the_promised_privacy():
    federation = Federation(3)
    federation.identities["a"] = Identity("a")
    with pytest.raises(fedga.FedGAError, match="another key for 'a'"):
        federation.participant("a")
    with pytest.raises(fedga.FedGAError, match="0 samples"):
        Federation(3, {"a": Seeker(samples=0)})
    with pytest.raises(fedga.FedGAError, match="promise privacy"):
        Federation(3, privacy=fedga.Privacy(epsilon=1))


@pytest.mark.parametrize(
    ("field", "cause"),
    [("start", "another earlier run"), ("analysis", "analysis is"), ("frozen", "frozen param")],
)
def test_an_invitation_to_another_kind_of_run_is_declined(field, cause):
    cheat = Cheat(3)
    cheat.until("train")
    shape = cheat.progress.model.model_copy(update={field: "other"})
    assert_refused(cheat.ask("a", m.Invite(terms=cheat.agreement.terms, model=shape)), cause)


def test_a_site_that_resumes_an_earlier_releases_run_joins_no_new_one():
    cheat, inherited = Cheat(3), []
    cheat.restart("a", inherit=lambda *arguments: inherited.append(arguments))
    invite = m.Invite(terms=cheat.agreement.terms, model=None)
    assert_refused(cheat.ask("a", invite), "not resuming")
    assert not inherited


def test_a_site_that_only_analyses_is_asked_about_no_model():
    cheat = Cheat(3)
    for name, identity in cheat.identities.items():
        workspace = Workspace(None, cheat.vaults[name])
        cheat.participants[name] = Participant(identity, cheat.agreement, SiteData(9), workspace)
    cheat.until("close")
    assert_refused(cheat.ask("a", m.Propose()), "no model")
