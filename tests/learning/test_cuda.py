"""What must also work on a GPU. All of it is skipped without one."""

import copy

import pytest
import safetensors.torch
import torch
from support import Federation
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from trials import QUICK, X, Y, datasets, fitted, run

import fedga_secure as fedga
from fedga_secure.errors import FedGAError
from fedga_secure.learning import redrawing

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

DEVICES = ["cpu", "cuda"]


class Network(nn.Sequential):
    """Its copies note where and in what precision they compute."""

    seen: set

    def __init__(self, norm=nn.BatchNorm1d):
        super().__init__(nn.Linear(6, 48), norm(48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 2))
        Network.seen = set()

    def forward(self, x):
        output = super().forward(x)
        Network.seen.add((output.device.type, output.dtype))
        return output


def devices(model):
    return {tensor.device.type for tensor in model.state_dict().values()}


def weights(model):
    return torch.cat([each.detach().cpu().flatten() for each in model.parameters()])


@torch.no_grad()
def accuracy(model):
    predicted = model(X[0].to(next(model.parameters()))).argmax(1)
    return float((predicted.cpu() == Y[0]).float().mean())


@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize("data_on", DEVICES)
@pytest.mark.parametrize("model_on", DEVICES)
def test_it_trains_on_the_device_and_returns_the_model_where_it_was(model_on, data_on, device):
    model, sites = Network().to(model_on), datasets(Y.to(data_on), X.to(data_on))
    before = weights(model)
    result = run(model, sites, scheme="ckks", rounds=2, device=device, test=sites[0], out="run")
    assert Network.seen == {(device or model_on, torch.float32)}
    for returned in (model, result.model, *result.picks.values()):
        assert devices(returned) == {model_on}
    assert torch.equal(weights(model), before)
    assert accuracy(result.model) == pytest.approx(result.history[-1].test_metric, abs=0.05)
    assert accuracy(result.model) > 0.9
    stored = safetensors.torch.load_file("run/model.safetensors")
    assert torch.equal(stored["0.weight"], result.model[0].weight.cpu())


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_gpu_gives_what_the_cpu_gives(optimizer):
    model = nn.Sequential(nn.Linear(6, 48), nn.Tanh(), nn.Linear(48, 2))
    training = QUICK.changed(optimizer=optimizer, momentum=0.5, proximal=0.01, max_grad_norm=1)
    on_cpu, on_gpu = (run(model, training=training, rounds=2, device=each) for each in DEVICES)
    assert torch.allclose(weights(on_cpu.model), weights(on_gpu.model), atol=2e-3)


def test_the_seed_covers_the_gpus_generator_and_leaves_it_as_it_was():
    model, state = Network(), torch.cuda.get_rng_state()
    first = run(model, device="cuda").model
    assert torch.equal(torch.cuda.get_rng_state(), state)
    torch.cuda.manual_seed(1)
    assert torch.allclose(weights(first), weights(run(model, device="cuda").model), atol=1e-5)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda site: DataLoader(site, 32, shuffle=True, num_workers=1, pin_memory=True),
        lambda site: [{"x": x.cuda(), "label": y.cuda()} for x, y in site],
    ],
    ids=["loader", "samples on the GPU"],
)
def test_loaders_and_lists_feed_a_gpu(wrap):
    assert accuracy(run(Network(), list(map(wrap, datasets())), device="cuda").model) > 0.9


@pytest.mark.parametrize("optimizer", ["adam", "sgd", lambda each: torch.optim.AdamW(each, 0.03)])
@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision(name, dtype, optimizer):
    training = QUICK.changed(mixed_precision=name, optimizer=optimizer, max_grad_norm=1)
    model = run(Network(), training=training, device="cuda").model
    assert ("cuda", dtype) in Network.seen
    assert model[0].weight.dtype == torch.float32
    assert accuracy(model) > 0.9


def test_a_model_in_bf16_stays_so():
    model = run(Network().to("cuda", torch.bfloat16), scheme="ckks").model
    assert (model[0].weight.dtype, devices(model)) == (torch.bfloat16, {"cuda"})
    assert accuracy(model) > 0.9


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(3, 16, batch_first=True), nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.gru(x.view(-1, 2, 3).flip(1))[0][:, -1])


class Convolutional(nn.Sequential):
    def __init__(self):
        layers = nn.Conv2d(3, 8, (1, 2)), nn.Flatten(), nn.Linear(8, 2)
        super().__init__(nn.Unflatten(1, (3, 1, 2)), *layers)
        self.to(memory_format=torch.channels_last)


@pytest.mark.parametrize("build", [Recurrent, Convolutional])
@pytest.mark.parametrize("model_on", DEVICES)
def test_weights_that_cudnn_lays_out_in_its_own_way(build, model_on):
    assert accuracy(run(build().to(model_on), scheme="ckks", device="cuda").model) > 0.9


@pytest.mark.parametrize("build", [lambda: Network(nn.LayerNorm), Recurrent], ids=["mlp", "gru"])
@pytest.mark.parametrize("data_on", DEVICES)
def test_privacy(build, data_on):
    sites, training = datasets(Y.to(data_on), X.to(data_on)), QUICK.changed(batch_size=16)
    options = {"privacy": fedga.Privacy(epsilon=20), "training": training, "rounds": 2}
    assert accuracy(run(build(), sites, device="cuda", **options).model) > 0.8


def test_privacy_still_refuses_a_loss_that_compares_samples():
    def ranking(output, target):
        return F.cross_entropy(output - 0.9 * output.mean(0), target)

    with pytest.raises(FedGAError, match="depends on the others"):
        run(nn.Linear(6, 2), device="cuda", loss=ranking, privacy=fedga.Privacy(epsilon=8))


@pytest.mark.parametrize("loss_on", DEVICES)
@pytest.mark.parametrize("device", DEVICES)
def test_a_loss_with_weights_of_its_own_follows_the_model(loss_on, device):
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 50.0])).to(loss_on)
    model = run(nn.Linear(6, 2), loss=loss, device=device, test=datasets()[0]).model
    assert model(X[0]).argmax(1).float().mean() > Y[0].float().mean() + 0.05
    assert loss.weight.device.type == loss_on


def test_a_metric_gets_its_tensors_on_the_cpu():
    def metric(outputs, targets):
        return (outputs.numpy().argmax(1) == targets.numpy()).mean()

    assert fitted(Network().cuda(), metric=metric).fitness > 0.85


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_model_trains_and_the_given_one_is_left_alone(in_place):
    model = nn.Sequential(nn.Linear(6, 48), nn.ReLU(), nn.Linear(48, 2)).cuda()
    before = weights(model)
    if in_place:
        model.compile()
    result = run(model if in_place else torch.compile(model), scheme="ckks", rounds=2, out="run")
    assert accuracy(result.model) > 0.9
    assert torch.equal(weights(model), before)


@pytest.mark.parametrize("then", DEVICES)
def test_a_run_on_a_gpu_is_resumed_and_extended_on_either_device(then):
    def stop(record):
        if record.round == 2:
            raise KeyboardInterrupt

    model = Network()
    options = {"scheme": "ckks", "out": "run", "training": QUICK.changed(local="BatchNorm*")}
    with pytest.raises(KeyboardInterrupt):
        run(model, device="cuda", on_round=stop, **options)
    resumed = run(model, device=then, resume=True, **options)
    extended = run(model, device=then, resume=True, rounds=5, **options)
    assert [len(each.history) for each in (resumed, extended)] == [4, 5]
    for each in (extended.model, extended.picks["site-1"]):
        assert devices(each) == {"cpu"}
        assert accuracy(each) > 0.9


class Still:
    """Leaves the model as it is, and keeps the first that it is asked to train."""

    samples, first = 100, None

    def train(self, model, round):
        self.first = weights(model) if self.first is None else self.first

    def score(self, model):
        return fedga.Score(1.0, 0.0)


def initial_models(copies):
    """What each site starts from, when the sites hold these copies on either device."""
    places = dict(zip("abcd", ["cuda", "cpu", "cuda", "cuda"], strict=True))
    learners = {name: Still() for name in places}
    builders = {
        name: lambda name=name, own=own: copy.deepcopy(own).to(places[name])
        for name, own in zip(places, copies, strict=True)
    }
    federation = Federation(4, learners, models=builders, rounds=1, strategy="fedavg")
    federation.until()
    return [each.first for each in learners.values()]


def test_sites_on_either_device_accept_the_same_initial_model():
    model = nn.Linear(64, 64)
    for start in initial_models([model] * 4):
        assert torch.allclose(start, weights(model), atol=1e-4)


def test_unseeded_initial_models_are_drawn_again_alike_on_either_device():
    copies = [nn.Linear(64, 64) for _ in range(4)]
    first, *others = initial_models(copies)
    assert all(torch.allclose(first, other, atol=1e-4) for other in others)
    assert not any(torch.allclose(first, weights(each), atol=1e-2) for each in copies)
    assert 0.9 < first.std() / weights(copies[0]).std() < 1.1


def test_a_redraw_gives_the_same_bits_on_either_device():
    on_cpu = nn.Embedding(50, 16, padding_idx=0).weight.detach()
    on_gpu, draw = on_cpu.cuda(), redrawing.draw_of(on_cpu)
    assert redrawing.could_be(on_gpu, draw)
    for tensor in (on_cpu, on_gpu):
        redrawing.redraw(tensor, draw, [0, 0])
    assert torch.equal(on_cpu, on_gpu.cpu())
    assert not on_gpu[0].any()


def test_the_stand_alone_calls_take_a_model_on_a_gpu():
    key, sent, received = fedga.generate_key("ckks"), Network().cuda(), Network().cuda()
    uploads = [key.encrypt(sent), key.encrypt(sent)]
    (mean,) = key.server_key().mix(uploads, [[0.5, 0.5]])
    key.decrypt(mean, into=received)
    assert devices(received) == {"cuda"}
    assert torch.allclose(weights(received), weights(sent), atol=1e-4)
