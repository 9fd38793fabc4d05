"""Any party may be killed at any exchange. Every site still gets the model and the joint results.

The suite draws a few of the cases. FEDGA_EVERY_KILL=1 runs each one alone, which takes minutes.
"""

import os
import random
from pathlib import Path

import pytest
from federation import TABLE, Gate, assert_joint_results, history, logs, table_of, wait_for

SUM = ("collect", "reveal")
EXCHANGES = [
    *("invite", "deal", "grant"),
    *(f"{kind}.pool" for kind in ("analyse", *SUM)),
    *("propose", "compare"),
    *(f"{kind}.2" for kind in ("train", *SUM, "audit")),
    "assess",
    *(f"{kind}.evaluation" for kind in ("analyse", *SUM)),
    *("finish", "close"),
]
KILLS = [f"{party}.{exchange}" for exchange in EXCHANGES for party in ("hub", "a")]


def cases():
    if os.environ.get("FEDGA_EVERY_KILL"):
        return [(sites, [kill]) for sites in ("abc", "abcd") for kill in KILLS]
    draw = random.Random(0)
    return [(sites, sorted(draw.sample(KILLS, 4), key=KILLS.index)) for sites in ("abc", "abcd")]


@pytest.mark.parametrize(("sites", "kills"), cases(), ids="".join)
def test_the_run_ends_with_the_model_and_the_joint_results_at_every_site(parties, sites, kills):
    def start(name, *options):
        own = [] if name == "hub" else ["--data", table_of(name), "--wait", 10]
        parties.start(name, *own, *options, BRIEFLY=10)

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
        parties.kill(name)
        start(name, *(["--resume"] if name == "hub" else []))
    parties.finish()

    assert_joint_results(*sites)
    assert sum(bool(record["groups"]) for record in history()) == 2
    assert "Traceback" not in logs()
    assert not Path("hub/checkpoint").exists(), logs()
