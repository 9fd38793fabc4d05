import math

import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score, roc_auc_score
from torch import nn
from torch.nn import functional as F
from trials import QUICK, X, Y, datasets, fitted, job, rehearse

import fedga_secure as fedga
from fedga_secure.errors import DataError
from fedga_secure.learning.objective import Objective

DAYS = (5 + 2 * X[..., 0]).round().long()
FINDINGS = (X[..., :3] > 0).long()


def with_last(y, value):
    """One odd target, at the very end of the last site."""
    y = y.clone()
    y.view(-1)[-1] = value
    return y


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(
    ("outputs", "y", "cause"),
    [
        (1, DAYS, "must be 0 or 1"),
        (1, Y + 1, "must be 0 or 1, but one is 2"),
        (3, with_last(FINDINGS, -1), "site-3: .* but one is -1"),
        (2, with_last(Y, 2), "site-3: .* must be 0 to 1"),
        (2, with_last(Y, -1), "site-3: .* but one is -1"),
        (1, with_last(X[..., 0], math.nan), "site-3: .*NaN"),
        (2, Y.float(), "Class labels must be integers"),
        (2, F.one_hot(Y), "one-hot"),
        (1, [Y[0], Y[1], Y[2].float()], "site-3: .*do not fit the other data"),
    ],
)
def test_targets_without_a_certain_meaning_are_refused(outputs, y, cause, as_list):
    sites = [list(site) if as_list else site for site in datasets(y)]
    with pytest.raises(DataError, match=cause):
        rehearse(nn.Linear(6, outputs), sites)


def test_the_test_set_is_checked_too():
    with pytest.raises(DataError, match=r"test: .* but one is 7"):
        rehearse(nn.Linear(6, 2), test=datasets(with_last(Y, 7))[2])


def test_training_checks_what_a_rehearsal_did_not_see():
    with pytest.raises(DataError, match="must be 0 or 1"):
        Objective().step(nn.Linear(6, 1), (X[0], DAYS[0]))


@pytest.mark.parametrize(
    "layers",
    [(nn.Linear(6, 1), nn.Sigmoid(), nn.Flatten(0)), (nn.Linear(6, 2), nn.Softmax(1))],
)
def test_probabilities_are_not_taken_for_logits(layers):
    with pytest.raises(DataError, match="takes logits"):
        rehearse(nn.Sequential(*layers))


@pytest.mark.parametrize(
    ("outputs", "y"),
    [
        (2, Y),
        (2, Y[..., None]),
        (2, Y.to(torch.uint8)),
        (2, Y.masked_fill(X[..., 1] > 0, -100)),
        (1, Y),
        (1, Y.bool()),
        (3, FINDINGS),
        (1, X[..., 0].double()),
        (2, X[..., :2]),
    ],
)
def test_certain_targets_train(outputs, y):
    loss, fitness, _ = fitted(nn.Linear(6, outputs), datasets(y))
    assert 0 <= loss < 0.4
    assert 0.85 < fitness <= 1


def test_a_batch_of_ignored_labels_has_no_loss():
    assert Objective().step(nn.Linear(6, 2), (X[0], torch.full((200,), -100))).loss == 0


def test_r2_is_scikit_learns_and_undefined_without_spread():
    model, y = nn.Linear(6, 1), X[0, :, 0]
    expected = r2_score(y, model(X[0]).detach())
    halves = [(100, (X[0, at], y[at])) for at in (slice(100), slice(100, None))]
    assert Objective().score(model, halves).fitness == pytest.approx(expected, rel=1e-5)
    assert math.isnan(Objective().score(model, [(200, (X[0], 0 * y))]).fitness)


def test_accuracy_and_r2_of_several_columns_are_scikit_learns():
    model, y = nn.Linear(6, 2).requires_grad_(False), X[0, :, :2] * torch.tensor([1, 5]) + 3
    expected = r2_score(y, model(X[0]), multioutput="variance_weighted")
    assert Objective().score(model, [(200, (X[0], y))]).fitness == pytest.approx(expected, rel=1e-5)
    expected = accuracy_score(Y[0], model(X[0]).argmax(1))
    assert Objective().score(model, [(200, (X[0], Y[0]))]).fitness == expected
    expected = balanced_accuracy_score(Y[0], model(X[0]).argmax(1))
    weighted = Objective(class_weights=torch.tensor([1, 2])).score(model, [(200, (X[0], Y[0]))])
    assert weighted.fitness == pytest.approx(expected)


def test_the_class_axis_is_settled_once_and_never_guessed():
    model, objective = nn.Conv1d(2, 3, 1), Objective()
    square = torch.randn(4, 2, 3), torch.randint(3, (4, 3))
    with pytest.raises(DataError, match="two axes"):
        objective.step(model, square)
    objective.step(model, (torch.randn(4, 2, 5), torch.randint(3, (4, 5))))
    expected = F.cross_entropy(model(square[0]), square[1])
    assert torch.isclose(objective.step(model, square).loss, expected)


def test_transposed_targets_are_not_reshaped_to_fit():
    with pytest.raises(DataError, match="no default loss"):
        Objective().step(nn.Linear(2, 3), (torch.randn(4, 5, 2), torch.randn(4, 3, 5)))


class Shifted(nn.CrossEntropyLoss):
    def forward(self, output, target):
        return super().forward(output, 1 - target)


@pytest.mark.parametrize(
    ("outputs", "y", "loss"),
    [(1, DAYS, lambda o, y: F.mse_loss(o[:, 0], y.float())), (2, Y, Shifted())],
)
def test_under_an_unknown_loss_fitness_is_minus_the_loss(outputs, y, loss):
    score = fitted(nn.Linear(6, outputs), datasets(y), loss=loss)
    assert score.fitness == -score.loss


@pytest.mark.parametrize(
    ("last", "y", "loss"),
    [
        ([nn.Linear(6, 1), nn.Sigmoid()], Y[..., None].float(), nn.BCELoss()),
        ([nn.Linear(6, 1)], Y[..., None].float(), F.binary_cross_entropy_with_logits),
        ([nn.Linear(6, 2)], Y.masked_fill(X[..., 1] > 0, 9), nn.CrossEntropyLoss(ignore_index=9)),
        ([nn.Linear(6, 1)], X[..., :1], nn.L1Loss()),
    ],
)
def test_torchs_own_losses_give_accuracy_or_r2(last, y, loss):
    assert 0.85 < fitted(nn.Sequential(*last), datasets(y), loss=loss).fitness <= 1


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize(
    ("y", "loss", "cause"),
    [
        (X[..., 0], nn.MSELoss(), "would broadcast"),
        (X[..., :1], nn.MSELoss(reduction="none"), "one number"),
    ],
)
def test_a_misused_loss_is_named(y, loss, cause):
    with pytest.raises(DataError, match=cause):
        rehearse(nn.Linear(6, 1), datasets(y), loss=loss)


def both_classes(outputs, y):
    if len(y.unique()) < 2:
        raise ValueError("one class only")
    return roc_auc_score(y, outputs[:, 1])


@pytest.mark.filterwarnings("ignore:Only one class")
@pytest.mark.parametrize("metric", [both_classes, lambda o, y: roc_auc_score(y, o[:, 1])])
@pytest.mark.parametrize("others", [Y[1:], torch.zeros_like(Y[1:])])
def test_an_undefined_metric_keeps_the_loss(metric, others):
    sites = datasets(torch.cat([torch.ones_like(Y[:1]), others]))
    loss, fitness, _ = fitted(nn.Linear(6, 2), sites, metric=metric)
    assert 0 < loss < 0.5
    assert math.isnan(fitness)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda o, y: roc_auc_score(y, o), "at every site: ValueError"),
        (lambda o, y: o.argmux(1), "argmux"),
        (lambda o, y: o.argmax(1) == y, "must give a number"),
    ],
)
def test_a_broken_metric_is_refused(metric, cause):
    with pytest.raises(fedga.FedGAError, match=cause):
        rehearse(nn.Linear(6, 2), metric=metric)


def test_named_metrics_keep_their_order():
    def metric(outputs, y):
        return {"rows": len(y), "hits": (outputs.argmax(1) == y).sum()}

    model = nn.Linear(6, 2)
    score = fitted(model, metric=metric)
    assert (score.fitness, list(score.metrics)) == (40, ["rows", "hits"])
    made = job(model, metric=metric, test=datasets()[0])
    assert (made.test(model), list(made.measure(model))) == (200, ["rows", "hits"])
    assert job(model, test=lambda model: {"b": 2, "a": 1}).measure(model) == {"b": 2, "a": 1}


class TakesBatch(nn.Linear):
    def forward(self, batch):
        return super().forward(batch["img"])


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("kind", [nn.Linear, TakesBatch])
@pytest.mark.parametrize("more", [{}, {"file": "a.png"}])
def test_dict_samples_reach_a_positional_forward(kind, more):
    sites = [[{"img": x, "label": y} | more for x, y in site] for site in datasets()]
    assert fitted(kind(6, 2), sites).fitness > 0.85


def test_two_inputs_are_not_passed_by_their_order():
    sites = [[{"b": x, "a": x, "label": y} for x, y in site] for site in datasets()]
    with pytest.raises(DataError, match=r"forward\(input1.*'b', 'a'"):
        rehearse(nn.Bilinear(6, 6, 2), sites)


def test_samples_of_differing_size():
    def metric(outputs, targets):
        pairs = zip(outputs, targets, strict=True)
        return torch.cat([output.argmax(1) == y for output, y in pairs]).float().mean()

    sites = [
        [(x[i : 2 * i + 3], y[i : 2 * i + 3]) for i in range(30)] for x, y in zip(X, Y, strict=True)
    ]
    singly = QUICK.changed(batch_size=1)
    assert fitted(nn.Linear(6, 2), sites, training=singly).fitness > 0.85
    assert fitted(nn.Linear(6, 2), sites, training=singly, metric=metric).fitness > 0.85
    with pytest.raises(DataError, match="batch_size=1"):
        rehearse(nn.Linear(6, 2), sites)


@pytest.mark.parametrize("batch_size", [1, 2, 32])
@pytest.mark.parametrize(("time", "event"), [(0, 1), ("time", "event")])
def test_structured_targets_reach_the_metric_whole(time, event, batch_size):
    def target(x, y):
        return (x[0], y) if time == 0 else {time: x[0], event: y}

    def metric(outputs, targets):
        assert torch.equal(targets[time] > 0, targets[event] == 1)
        return len(outputs) + len(targets[time])

    score = fitted(
        nn.Linear(6, 1),
        [[(x, target(x, y)) for x, y in site] for site in datasets()],
        training=QUICK.changed(batch_size=batch_size),
        loss=lambda output, y: F.mse_loss(output[:, 0], y[time]),
        metric=metric,
    )
    assert score.fitness == 80


@pytest.mark.parametrize(("outputs", "y"), [(2, Y), (1, X[..., 0])])
def test_scoring_needs_no_float64_on_the_device(outputs, y):
    class OnDevice(torch.Tensor):
        """Like a tensor on MPS."""

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            if function is torch.Tensor.cpu:
                return torch.tensor(result.tolist())
            assert not isinstance(result, cls) or result.dtype != torch.float64
            return result

    model = nn.Linear(6, outputs)
    expected = Objective().score(model, [(200, (X[0], y[0]))])
    batch = (X[0].as_subclass(OnDevice), y[0].as_subclass(OnDevice))
    assert Objective().score(model, [(200, batch)]) == expected
