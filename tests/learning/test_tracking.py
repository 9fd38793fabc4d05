import math
from pathlib import Path

import pytest
import torch
from support import Seeker, flat, ok
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from torch import nn
from trials import QUICK, datasets, run

import fedga_secure as fedga


def scalars(folder, tag):
    events = EventAccumulator(folder, {"tensors": 0}).Reload().Tensors(tag)
    return {event.step: make_ndarray(event.tensor_proto).item() for event in events}


def test_tensorboard_has_each_round_as_soon_as_it_ends():
    seen = []
    result = run(
        nn.Linear(6, 2),
        test=datasets()[0],
        tensorboard="board",
        on_round=lambda record: seen.append(len(scalars("board", "bytes/up"))),
    )
    assert seen == [1, 2, 3, 4]
    expected = {record.round: record.mean_fitness for record in result.history}
    assert scalars("board", "held_out/fitness") == pytest.approx(expected)


def test_the_history_and_tensorboard_have_the_training_loss_and_every_named_metric():
    def metric(outputs, targets):
        return {"accuracy": (outputs.argmax(1) == targets).float().mean(), "rows": len(targets)}

    def test(model):
        return {"norm": model.weight.norm(), "undefined": math.nan, "two": 2}

    result = run(nn.Linear(6, 2), metric=metric, test=test, tensorboard="board", out="run")
    (first, *_, last), norm = result.history, result.model.weight.norm().item()
    assert first.training_loss > last.training_loss > 0
    assert last.metrics == pytest.approx({"accuracy": last.mean_fitness, "rows": 40})
    assert last.test_metrics == pytest.approx({"norm": norm, "two": 2}, rel=1e-5)
    assert last.test_metric == last.test_metrics["norm"]
    assert scalars("board", "training/loss")[1] == pytest.approx(first.training_loss)
    assert scalars("board", "metrics/rows")[1] == 40
    assert scalars("board", "test/two")[4] == 2


def test_what_a_learner_does_not_tell_or_is_undefined_is_left_out_of_the_means():
    class Telling(Seeker):
        def train(self, model, round):
            return self.target

        def score(self, model):
            return fedga.Score(1, 1, {"target": self.target})

    sites = [Telling(1 / 3, samples=100), Telling(2, samples=300), Telling(math.nan), Seeker()]
    (record,) = run(nn.Linear(6, 2), sites, rounds=1).history
    assert record.training_loss == pytest.approx((0.3333 + 3 * 2) / 4)  # each is rounded first
    assert record.metrics == pytest.approx({"target": (0.3333 + 2) / 2})


def test_a_metric_with_a_name_that_cannot_be_sent_is_refused_before_round_1():
    with pytest.raises(fedga.FedGAError, match=r"(?s)cannot start.*1 to 64 plain characters"):
        run(nn.Linear(6, 2), metric=lambda outputs, targets: {"two\nlines": 1})


def test_training_settings_and_tensorboard_from_a_config():
    Path("run.toml").write_text(
        "rounds = 2\nparticipants = 3\n[training]\nschedule = 'cosine'\nproximal = 0.01\n"
        "max_grad_norm = 1\nmixed_precision = 'bf16'\n"
    )
    ok("run", "run.toml", "--out", "run", "--tensorboard", "board")
    losses = scalars("board", "training/loss")
    assert losses[1] > losses[2]
    assert scalars("board", "test/accuracy")[2] > 0.5


def test_a_run_starts_from_an_earlier_ones_model():
    first = run(nn.Linear(6, 2), out="first")
    idle = QUICK.changed(local_steps=0)
    second = run(nn.Linear(6, 2), rounds=1, training=idle, start_from="first")
    assert torch.allclose(flat(second.model), flat(first.model), atol=1e-4)
    with pytest.raises(fedga.FedGAError, match="for another model"):
        run(nn.Linear(6, 3), start_from="first")
    with pytest.raises(fedga.FedGAError, match="cannot read nowhere"):
        run(nn.Linear(6, 2), start_from="nowhere")
