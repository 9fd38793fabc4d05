"""Any party may be killed at any exchange. Every site still gets the model and the joint results.

The suite draws a few of the cases. FEDGA_EVERY_KILL=1 runs each one alone, which takes minutes.
"""

import itertools
import os
import random
import time
from pathlib import Path

import pytest
from federation import TABLE, Gate, assert_joint_results, history, logs, table_of, wait_for

SUM = ("collect", "reveal")
EXCHANGES = [
    *("invite", "deal", "grant"),
    *(f"{kind}.pool.{stage}" for stage in (0, 2) for kind in ("analyse", *SUM)),
    *("propose", "compare"),
    *(f"{kind}.2" for kind in ("train", *SUM, "audit")),
    "assess",
    *(f"{kind}.evaluation.{stage}" for stage in (0, 2) for kind in ("analyse", *SUM)),
    *("finish", "close"),
]
KILLS = [f"{party}.{exchange}" for exchange in EXCHANGES for party in ("hub", "a")]


def cases():
    """Each is the sites, the kills, and the seconds for which a killed site stays away."""
    if os.environ.get("FEDGA_EVERY_KILL"):
        return [
            pytest.param(sites, [kill], away, id=f"{len(sites)}sites-{kill}-away{away}")
            for sites, kill, away in itertools.product(("abc", "abcd"), KILLS, (0, 2))
            if not (away and kill.startswith("hub"))
        ]
    # One from each quarter of the run: a kill can void a round, whose other exchanges never come.
    draw = random.Random(0)
    ends = [KILLS.index(kill) for kill in ("hub.analyse.pool.2", "hub.train.2", "hub.assess")]
    quarters = [KILLS[start:stop] for start, stop in itertools.pairwise([0, *ends, len(KILLS)])]
    return [
        pytest.param(sites, [draw.choice(quarter) for quarter in quarters], 0, id=sites)
        for sites in ("abc", "abcd")
    ]


@pytest.mark.parametrize(("sites", "kills", "away"), cases())
def test_every_site_ends_with_the_model_and_the_joint_results(parties, sites, kills, away):
    def start(name, *options):
        own = [] if name == "hub" else ["--data", table_of(name), "--wait", 15]
        parties.start(
            name, *own, *options, BRIEFLY=30, RECONNECTING=30, OFFLINE_AFTER=1 if away else 4
        )

    def has_ended():
        return not any(process.is_alive() for process in parties.latest.values())

    parties.agree(sites, "rounds = 2\nevolution.audit = true", TABLE)
    gates = {kill: Gate(kill).close() for kill in kills}
    for name in ("hub", *sites):
        start(name)
    while gates:
        wait_for(lambda: has_ended() or any(gate.is_reached for gate in gates.values()))
        assert not has_ended(), f"{list(gates)} never came{logs()}"
        kill = next(kill for kill, gate in gates.items() if gate.is_reached)
        del gates[kill]
        name = kill.partition(".")[0]
        parties.kill(name), time.sleep(away)
        start(name, *(["--resume"] if name == "hub" else []))
    parties.finish()

    assert_joint_results(*sites)
    assert sum(bool(record["groups"]) for record in history()) == 2
    assert "Traceback" not in logs()
    assert not Path("hub/checkpoint").exists(), logs()
