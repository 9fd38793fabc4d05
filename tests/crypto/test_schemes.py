import copy
import functools
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import flat, opened, python, vector
from torch import nn

import fedga_secure as fedga
from fedga_secure.crypto import folds
from fedga_secure.crypto.engine import Placement
from fedga_secure.crypto.genes import Pedigree, Source
from fedga_secure.crypto.packing import Packing
from fedga_secure.errors import CorruptionError
from fedga_secure.genome.layout import GENE_SIZE
from fedga_secure.genome.model import Genome
from fedga_secure.recipe import AVERAGE_BUDGET, BUDGET, Blend, Recipe, averaging, quantise
from fedga_secure.storage import Blob

cached_key = functools.cache(fedga.generate_key)


def mixed(key, models, weights, **options):
    children = key.server_key().mix([key.encrypt(model) for model in models], weights)
    return [opened(key, child, models[0], **options) for child in children]


@pytest.mark.parametrize(
    "row",
    [
        [1 / 3] * 3,
        [0.2, 0.3, 0.5],
        [1.9, -0.9, 0],
        [0, 0, 1],
        [1e-9, 0.5, 0.5],
        [0.1234567, 0.7, 0.1765433],
    ],
)
def test_mix_gives_the_weighted_sum(key, row):
    models = [vector(torch.randn(40)) for _ in row]
    (child,) = mixed(key, models, [row])
    expected = sum(weight * flat(model) for weight, model in zip(row, models, strict=True))
    assert (flat(child) - expected).abs().max() < 1e-5


def test_equal_parents_may_cancel(key):
    model = vector(torch.randn(9))
    upload = key.encrypt(model)
    (child,) = key.server_key().mix([upload] * 3, [[-0.5, 0.5, 1]])
    assert torch.allclose(flat(opened(key, child, model)), flat(model), atol=1e-5)


def test_numpy_and_torch_weights(key):
    models = [vector([1.0]), vector([3.0])]
    for weights in (
        np.array([[0, 1]]),
        torch.tensor([[0.0, 1.0]]),
        [[np.int64(0), torch.tensor(1.0)]],
    ):
        assert flat(mixed(key, models, weights)[0]).item() == pytest.approx(3, abs=1e-5)


@pytest.mark.parametrize("length", [0, 1, GENE_SIZE - 1, GENE_SIZE, GENE_SIZE + 1])
@pytest.mark.parametrize("scheme", ["ckks", "plain"])
def test_lengths_around_a_gene_round_trip_silently(scheme, length, capfd):
    model = vector(torch.randn(length), torch.randn(0 if length else 1))
    assert torch.allclose(
        flat(mixed(cached_key(scheme), [model], [[1]])[0]), flat(model), atol=1e-5
    )
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("pattern", [[1], [-1], [1, -1], [1, 1, -1, -1]])
def test_worst_case_values_at_the_largest_gain(key, pattern):
    length = 130 if key.material.info.scheme == "paillier" else GENE_SIZE
    values = 64 * torch.tensor(pattern * length, dtype=torch.float64)[:length]
    (child,) = mixed(key, [vector(values), vector(-values)], [[1.9, -0.9]], exact=True)
    assert (flat(child) - 2.8 * values).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("value", "cause"),
    [(torch.nan, "not finite"), (-torch.inf, "not finite"), (64.1, "max_weight")],
)
def test_bad_values_are_refused_by_name(key, value, cause):
    model = nn.Linear(2, 2)
    model.bias.data[1] = value
    with pytest.raises(fedga.FedGAError, match=f"'bias'.*{cause}"):
        key.encrypt(model)


@pytest.mark.parametrize("scheme", ["ckks", "paillier", "plain"])
def test_max_weight_widens_the_range(scheme):
    model = vector([1000.0, -0.5])
    (child,) = mixed(fedga.generate_key(scheme, max_weight=1024), [model], [[1]])
    assert torch.allclose(flat(child), flat(model), atol=2e-4)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([[0.5, 0.4]], "sum to 1"),
        ([[2, -1]], "overflow"),
        ([[np.nan, 1]], "finite"),
        ([1, 0], "one row per child"),
        ("ab", "numbers"),
    ],
)
def test_bad_weights(weights, cause):
    key = cached_key("ckks")
    with pytest.raises(fedga.FedGAError, match=cause):
        key.server_key().mix([key.encrypt(vector([1.0]))] * 2, weights)


def test_wrong_key_and_architecture(key):
    model = nn.Linear(3, 4, bias=False)
    upload, other = key.encrypt(model), fedga.generate_key(key.material.info.scheme)
    with pytest.raises(fedga.FedGAError, match="wrong key"):
        other.decrypt(upload, into=model)
    with pytest.raises(fedga.FedGAError, match="wrong key"):
        key.server_key().mix([upload, other.encrypt(model)], [[0.5, 0.5]])
    with pytest.raises(fedga.FedGAError, match="architecture"):
        key.decrypt(upload, into=nn.Linear(4, 3, bias=False))
    with pytest.raises(fedga.FedGAError, match="mixed again"):
        key.server_key().mix(key.server_key().mix([upload], [[1]]), [[1]])


@pytest.mark.parametrize("scheme", ["ckks", "paillier"])
def test_a_failed_check_retires_the_key_and_spares_the_model(scheme):
    key, model = fedga.generate_key(scheme), vector(torch.randn(9))
    data = bytearray(key.encrypt(vector(torch.zeros(9))).to_bytes())
    data[104] ^= 1
    before = flat(model)
    with pytest.raises(CorruptionError):
        key.decrypt(fedga.EncryptedModel(Blob(bytes(data))), into=model)  # past the checksum
    assert torch.equal(flat(model), before)
    with pytest.raises(CorruptionError, match="retired"):
        key.encrypt(model)


def test_damaged_bytes(key):
    data = key.encrypt(vector([1.0])).to_bytes()
    flipped = data[:60] + bytes([data[60] ^ 4]) + data[61:]
    for bad, cause in (
        (data[:-1], "truncated"),
        (data + b"0", "padded"),
        (flipped, "checksum"),
        (b"", "not an"),
    ):
        with pytest.raises(fedga.FedGAError, match=cause):
            fedga.EncryptedModel.from_bytes(bad)


@pytest.mark.parametrize("scheme", ["ckks", "paillier"])
def test_ciphertexts_are_fresh_and_show_no_value(scheme):
    key, model = cached_key(scheme), vector(torch.full((60,), 0.123456))
    first, second = (key.encrypt(model).to_bytes() for _ in range(2))
    assert first[100:140] != second[100:140]
    assert struct.pack("<f", 0.123456) not in first


@pytest.mark.parametrize(
    ("scheme", "count", "up", "down"),
    [("ckks", 900, 6.01, 4.01), ("plain", 900, 4.01, 4.01), ("paillier", 9, 12.5, 12.5)],
)
def test_bytes_per_parameter_with_many_tiny_layers(scheme, count, up, down):
    key, model = cached_key(scheme), vector(*torch.randn(count, 454))
    upload = key.encrypt(model)
    (child,) = key.server_key().mix([upload], [[1]])
    assert len(upload.to_bytes()) <= up * count * 454
    assert len(child.to_bytes()) <= down * count * 454


@pytest.mark.parametrize("scheme", ["ckks", "paillier"])
def test_one_overflowing_value_is_caught(scheme, monkeypatch):
    monkeypatch.setattr("fedga_secure.genome.flat.Flat.check", lambda *_: None)
    values = torch.zeros(GENE_SIZE if scheme == "ckks" else 50)
    values[7] = 250
    with pytest.raises(CorruptionError):
        mixed(fedga.generate_key(scheme), [vector(values)], [[1]])


def test_threads_can_share_a_key():
    key, models = cached_key("ckks"), [vector(torch.randn(30_000)) for _ in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda model: mixed(key, [model], [[1]])[0], models)
    for model, result in zip(models, results, strict=True):
        assert torch.allclose(flat(result), flat(model), atol=1e-5)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied = nn.Linear(3, 3), nn.Linear(3, 3)
        self.tied.weight = self.first.weight
        self.frozen = nn.Linear(3, 3).requires_grad_(False)
        self.norm = nn.BatchNorm1d(3)
        self.conv = nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
        self.kinds = vector(
            *(
                torch.randn(2, dtype=t)
                for t in (torch.bfloat16, torch.half, torch.double, torch.cfloat)
            )
        )
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("flags", torch.rand(4) > 0.5)


def test_any_module_round_trips(key):
    model, target = Awkward(), Awkward()
    model.norm.running_var.copy_(torch.tensor([0, 1e-3, 1e9]))
    model.norm.num_batches_tracked += 7
    local = copy.deepcopy(target.state_dict())
    upload = key.encrypt(model)
    key.decrypt(key.server_key().mix([upload], [[1]])[0], into=target)
    assert upload.header.layout.weights == 9 + 3 + 3 + 6 + 18 + 6 + 4
    for name, tensor in target.state_dict().items():
        stays = name.startswith(("frozen", "mask", "flags")) or "num_batches" in name
        torch.testing.assert_close(
            tensor, (local if stays else model.state_dict())[name], atol=1e-5, rtol=1e-6
        )
    assert target.tied.weight is target.first.weight


def test_variances_are_only_averaged(key):
    models = [nn.BatchNorm1d(20) for _ in range(2)]
    models[0].running_var.zero_()
    (child,) = mixed(key, models, [[1.9, -0.9]])
    assert 0 <= child.running_var.min() <= child.running_var.max() < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_constant_buffer_comes_back_bit_for_bit(key, dtype):
    constants = {
        "mask": torch.ones(3, 3).tril(),
        "table": torch.tensor([0.1, -1e9, 3e-5, 7.7, 2.0**33], dtype=torch.float64),
    }
    extremes = {"tail": torch.tensor([1e-30, -0.0]), "fill": torch.tensor([0, -1e30, -1e30])}
    models = [nn.Linear(2, 1) for _ in range(4)]
    for model in models:
        for name, values in (constants | extremes).items():
            model.register_buffer(name, values.to(dtype).clone())
    target = models.pop()
    for name in constants:  # these come back even where the receiver has others
        target.get_buffer(name).fill_(5)
    (child,) = key.server_key().mix([key.encrypt(m) for m in models], [[1.2, 0.37, -0.57]])
    key.decrypt(child, target)
    for name, values in (constants | extremes).items():
        assert torch.equal(
            target.get_buffer(name).view(torch.uint8), values.to(dtype).view(torch.uint8)
        )


def test_what_cannot_travel_stays_local_or_is_named():
    key, model = cached_key("ckks"), nn.Linear(2, 2)
    model.register_buffer("graph", torch.eye(3).to_sparse())
    assert key.encrypt(model).header.layout.statistics == 0
    with pytest.raises(fedga.FedGAError, match="'running_mean' has no values yet"):
        key.encrypt(nn.LazyBatchNorm1d(affine=False))
    with pytest.raises(fedga.FedGAError, match="'0' is sparse"):
        key.encrypt(nn.ParameterList([torch.eye(3).to_sparse()]))
    with pytest.raises(fedga.FedGAError, match="state_dict or a list"):
        key.encrypt("a model")


def test_a_state_dict_is_mixed_like_its_module():
    key, models = cached_key("ckks"), [Awkward() for _ in range(3)]
    for model in models:
        model.register_buffer("causal", torch.ones(3, 3).tril())
        model.norm.running_var.uniform_(0, 1e6)
    uploads = [key.encrypt(model.state_dict()) for model in models[:2]]
    key.decrypt(key.server_key().mix(uploads, [[0.25, 0.75]])[0], into=models[2].state_dict())
    first, second, mixed = (model.state_dict() for model in models)
    for name in ("first.weight", "conv.weight", "norm.running_var", "kinds.3"):
        torch.testing.assert_close(mixed[name], first[name] / 4 + second[name] * 0.75)
    assert torch.equal(mixed["causal"], first["causal"])


def test_numpy_arrays_need_no_torch():
    script = """
import sys, numpy as np, fedga_secure as fedga
key = fedga.generate_key()
def arrays(value):
    return [np.full((3, 2), value, np.float32).T, np.array(value, complex), np.tri(2), np.arange(2)]
(child,) = key.server_key().mix([key.encrypt(arrays(v)) for v in (1, 3)], [[0.5, 0.5]])
key.decrypt(child, into=(result := arrays(0)))
assert all(np.allclose(a, b, atol=1e-5) for a, b in zip(result, arrays(2)))
assert (result[2] == np.tri(2)).all() and "torch" not in sys.modules
print("mixed")
"""
    assert "mixed" in python("-c", script)


def test_many_uploads_of_one_model_pass_their_check(key):
    """Their rounding errors are alike, and so add up in full."""
    model = vector(torch.randn(50))
    uploads = [key.encrypt(model) for _ in range(30)] * 60
    (child,) = key.server_key().mix(uploads, [[1 / 1800] * 1800])
    assert torch.allclose(flat(opened(key, child, model)), flat(model), atol=1e-5)


def group_sum(key, models, shares):
    """Unmasked, which changes nothing about the sum."""
    context, packing = os.urandom(32), Packing.in_run(Genome(models[0]).layout, 16)
    uploads = [
        key.upload(Genome(model), packing, Placement(context, at, at == len(models) - 1, share))
        for at, (model, share) in enumerate(zip(models, shares, strict=True))
    ]
    return Source(context, len(models)), key.server_key().add_up(uploads, None)


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 5000), min_size=1, max_size=4),
    st.integers(0, 900),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_ckks_matches_plain_on_any_layout_and_plan(sizes, buffers, groups, seed):
    random = np.random.default_rng(seed)
    models = [
        vector([0.0], *(random.uniform(-5, 5, size) for size in sizes)) for _ in range(3 * groups)
    ]
    for model in models:
        model.register_buffer("statistic", torch.tensor(random.uniform(-1e4, 1e4, buffers)))
    genes, shares = Genome(models[0]).layout.weight_genes, random.dirichlet(np.ones(3), groups)
    ahead, behind = random.dirichlet(np.ones(groups), (2, genes))
    weights, averages = (
        quantise(1.9 * ahead - 0.9 * behind, BUDGET),
        quantise(ahead[0], AVERAGE_BUDGET),
    )
    blend = Blend(weights, averages, random.uniform(0, 0.01, genes), seed)
    twins = []
    for key in (cached_key("ckks"), cached_key("plain")):
        sums = [group_sum(key, models[3 * g :][:3], shares[g]) for g in range(groups)]
        sources, totals = zip(*sums, strict=True)
        (child,) = key.server_key().carry_out(Recipe([[g] for g in range(groups)], [blend]), totals)
        key.open(child, Pedigree(sources, blend), Genome(twin := copy.deepcopy(models[0])))
        twins.append(twin.state_dict())
    torch.testing.assert_close(*twins, atol=5e-6, rtol=0)
    statistics = torch.stack([model.statistic for model in models]).numpy()
    expected = (shares * averages[:, None]).ravel() @ statistics / averages.sum()
    assert twins[0]["statistic"].numpy() == pytest.approx(expected, abs=1e-6)


def test_a_fold_of_a_sum_is_the_sum_of_the_folds_and_is_checked(key):
    count = GENE_SIZE + 9 if key.info.scheme == "paillier" else 70 * GENE_SIZE + 9
    models, seed = (
        [vector(torch.randn(count))] * (1 if key.info.scheme == "paillier" else 2),
        b"seed",
    )
    source, total = group_sum(key, models, [1 / len(models)] * len(models))
    fold, layout = folds.of_ciphers(key.server_key().engine, total, seed), total.header.layout
    expected = folds.of_values(Genome(models[0]), layout, seed)
    assert key.open_fold(fold, source, 1, layout, seed) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(CorruptionError):
        key.open_fold(fold, source._replace(context=b"another"), 1, layout, seed)


def with_buffer(weights, statistic):
    model = vector(torch.tensor(weights))
    model.register_buffer("statistic", torch.tensor(statistic))
    return model


def opened_sum(key, total, source):
    (child,) = key.server_key().carry_out(Recipe([[0]], [whole := averaging(np.ones(1))]), [total])
    model = with_buffer([0.0, 0.0], [0.0])
    key.open(child, Pedigree([source], whole), Genome(model))
    return [*flat(model).tolist(), model.statistic.item()]


def test_a_sum_opens_only_once_every_self_mask_is_taken_off(key):
    models = [with_buffer([1.0, -60.0], [1e6]), with_buffer([3.0, 20.0], [-2.0])]
    source, self_masks = Source(os.urandom(32), 2), [os.urandom(32), os.urandom(32)]
    packing, server = Packing.in_run(Genome(models[0]).layout, 16), key.server_key()
    uploads = [
        key.upload(Genome(model), packing, Placement(source.context, at, at == 1, 0.5, (), mask))
        for at, (model, mask) in enumerate(zip(models, self_masks, strict=True))
    ]
    found = opened_sum(key, server.add_up(uploads, None, self_masks), source)
    assert found == pytest.approx([2, -20, 499_999], abs=1e-4)
    if key.info.scheme != "plain":  # which masks nothing
        for revealed in (self_masks[:1], [self_masks[0], os.urandom(32)]):
            with pytest.raises(CorruptionError):
                opened_sum(key, server.add_up(uploads, None, revealed), source)


def test_sums_that_are_only_shares_of_a_model_give_the_same_child(key):
    models = [with_buffer([64.0, -1.0], [10.0]), with_buffer([-64.0, 3.0], [30.0])]
    shares = np.array([0.25, 0.7])
    sums = [group_sum(key, [model], [share]) for model, share in zip(models, shares, strict=True)]
    sources, totals = zip(*sums, strict=True)
    whole = Blend(quantise(np.array([[1.8, -0.8]]), BUDGET), np.array([60, 60]))
    blend = whole.on_shares(shares)
    (child,) = key.server_key().carry_out(Recipe([[0], [1]], [blend]), totals)

    key.open(child, Pedigree(sources, blend), Genome(found := copy.deepcopy(models[0])))
    assert flat(found).tolist() == pytest.approx([2.6 * 64, -4.2], rel=0.005)
    real = blend.weights[0] * shares / blend.totals
    assert flat(found).tolist() == pytest.approx(real @ [[64, -1], [-64, 3]], abs=1e-4)
    assert found.statistic.item() == pytest.approx(20, abs=0.2)
    with pytest.raises(CorruptionError):  # a false share would scale the model
        key.open(child, Pedigree(sources, replace(blend, shares=1.01 * shares)), Genome(found))


def test_the_server_key_loads_neither_torch_nor_a_secret_key_and_crypto_no_old_format():
    script = """
import sys, fedga_secure as fedga
import fedga_secure.crypto.server_key
assert not [name for name in sys.modules if ".migrate" in name]
fedga.ServerKey, fedga.EncryptedModel
print([name for name in sys.modules if name.endswith(("torch", "secret_key", "tenseal"))])
"""
    assert python("-c", script).strip() == "[]"
