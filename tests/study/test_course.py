"""What a summary says of how a run went, and of who saw what."""

from pathlib import Path

import pytest
import torch
from support import Seeker, vector

import fedga_secure as fedga
from fedga_secure.report.statement import Statement
from fedga_secure.settings.run import Settings


class Failing(Seeker):
    def train(self, model, round):
        self.target = torch.nan if round in (2, 3) else 1.0
        super().train(model, round)
        self.target = 1.0


def test_the_summary_names_who_was_left_out_and_the_rounds_that_trained_nothing():
    sites = {"a": Seeker(), "b": Seeker(), "c": Seeker(), "shaky": Failing()}
    result = fedga.train(vector([0.0]), sites, rounds=5, groups=[list(sites)], out="run")
    summary, facts = result.summary, dict(result.summary.facts())
    ((reason, rounds),) = summary.left_out["shaky"].items()
    assert rounds == summary.empty_rounds == [2, 3]
    assert f"shaky, 2 rounds (2\u20133): {reason}" in facts["Left out"]
    assert facts["Trained nothing"] == "2 rounds (2\u20133)"
    assert "Trained nothing" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        ({}, "any 2 sites can work out", "NOT ENCRYPTED"),
        ({"min_group_size": 5}, "The server together with 3 sites", "any 2 sites"),
        ({"min_group_size": 2}, "One site, with or without the server", "at least two other"),
        ({"scheme": "plain"}, "NOT ENCRYPTED", "It had no key"),
        ({"max_share": 1}, "No cap", "60%"),
        ({"groups": [["a", "b", "c"]]}, "could not regroup", "not pinned"),
        ({"strategy": "patent"}, "regroups in every round", "For the audit"),
    ],
)
def test_the_privacy_statement_follows_the_settings(settings, said, unsaid):
    text = " ".join(Statement(Settings(**settings), networked=True).paragraphs().values())
    assert (said in text, unsaid in text) == (True, False)
