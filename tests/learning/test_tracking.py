import pytest
import torch
from support import flat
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


def test_a_run_starts_from_an_earlier_ones_model():
    first = run(nn.Linear(6, 2), out="first")
    idle = QUICK.changed(local_steps=0)
    second = run(nn.Linear(6, 2), rounds=1, training=idle, start_from="first")
    assert torch.allclose(flat(second.model), flat(first.model), atol=1e-4)
    with pytest.raises(fedga.FedGAError, match="for another model"):
        run(nn.Linear(6, 3), start_from="first")
    with pytest.raises(fedga.FedGAError, match="cannot read nowhere"):
        run(nn.Linear(6, 2), start_from="nowhere")
