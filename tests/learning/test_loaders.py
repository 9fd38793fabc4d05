"""Loaders and streams as a site's data, and how often a lazy dataset is read."""

from collections import Counter
from itertools import count, cycle

import pytest
import torch
from support import flat
from torch import nn
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
    get_worker_info,
)
from trials import QUICK, X, Y, datasets, fitted, job, rehearse, run

import fedga_secure as fedga
from fedga_secure.errors import DataError
from fedga_secure.learning import caching, loaders

EPOCH = QUICK.changed(epochs=1)
PRIVACY = fedga.Privacy(epsilon=8)


class Lazy:
    """Notes each row that is read."""

    def __init__(self, x=X[0], y=Y[0]):
        self.x, self.y, self.reads = x, y, []

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        self.reads.append(row)
        return self.x[row], self.y[row]


class Streamed(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return (self.samples[row] for row in range(len(self.samples)))


def rows_read(dataset, action):
    dataset.reads.clear()
    action()
    return list(dataset.reads)


def learner_of(site, **options):
    return job(nn.Linear(6, 2), [site], **options).learners["site-1"]


@pytest.mark.parametrize("wrap", [lambda site: site, lambda site: DataLoader(site, 32, True)])
def test_a_lazy_dataset_is_read_to_train_and_hardly_otherwise(wrap):
    sites = [Lazy(X[0].repeat(15, 1), Y[0].repeat(15)) for _ in range(3)]
    totals = []

    def note(_=None):
        totals.append(sum(len(site.reads) for site in sites))

    run(nn.Linear(6, 2), list(map(wrap, sites)), rounds=3, on_round=note)
    note()
    trained, held_out, tried = 3 * 20 * 32, 3 * 600, 3 * 2 * 32
    assert totals == [held_out + tried + rounds * trained for rounds in (1, 2, 3, 3)]


def test_held_out_samples_that_do_not_fit_in_memory_are_read_again(monkeypatch):
    model, kept, dropped = nn.Linear(6, 2), Lazy(), Lazy()
    roomy = learner_of(kept)
    monkeypatch.setattr(caching, "MAX_BYTES", 100)
    cramped = learner_of(dropped)
    assert len({each.score(model)[:2] for each in (roomy, roomy, cramped, cramped)}) == 1
    assert (len(kept.reads), len(dropped.reads)) == (40, 80)


def test_a_model_that_changes_its_inputs_does_not_change_the_kept_samples():
    class Halving(nn.Linear):
        def forward(self, x):
            return super().forward(x.div_(2))

    model, learner = Halving(6, 2), learner_of(Lazy())
    assert learner.score(model) == learner.score(model) == learner.score(model)


def test_a_bad_label_among_the_held_out_samples_of_a_lazy_dataset_is_refused():
    with pytest.raises(DataError, match=r"site-1: .* but one is 7"):
        rehearse(nn.Linear(6, 2), [Lazy()], validation=[Lazy(y=Y[0].index_fill(0, Y[0][:1], 7))])


SAMPLERS = {
    "in order": lambda: {"batch_size": 16},
    "shuffled": lambda: {"batch_size": 16, "shuffle": True, "drop_last": True},
    "own generator": lambda: {"batch_size": 16, "shuffle": True, "generator": torch.Generator()},
    "weighted": lambda: {"batch_size": 16, "sampler": WeightedRandomSampler(1.0 + Y[0], 200)},
    "subset": lambda: {"batch_size": 16, "sampler": SubsetRandomSampler(torch.arange(120))},
    "own batches": lambda: {"batch_sampler": torch.arange(200).view(-1, 10).tolist()},
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_loader_trains_repeatably_and_never_on_held_out_rows(sampler):
    dataset, model = Lazy(), nn.Linear(6, 2)
    loader = DataLoader(dataset, **SAMPLERS[sampler]())
    learner = learner_of(loader)
    scored = rows_read(dataset, lambda: learner.score(model))
    trained = rows_read(dataset, lambda: [learner.train(model, round) for round in range(1, 6)])
    assert len(scored) >= 20
    assert set(scored).isdisjoint(trained)
    assert learner.score(model).fitness > 0.85

    first, second = (run(model, [loader] * 3, rounds=2).model for _ in range(2))
    assert flat(first) == pytest.approx(flat(second), abs=1e-6)


def test_the_sampler_decides_which_rows_are_used_and_how_often():
    dataset = Lazy()
    subset = learner_of(DataLoader(dataset, 8, sampler=SubsetRandomSampler(range(50))))
    model = nn.Linear(6, 2)
    used = rows_read(dataset, lambda: (subset.train(model, 1), subset.score(model)))
    assert (set(used), subset.samples) == (set(range(50)), 40)

    weighted = DataLoader(dataset, 32, sampler=WeightedRandomSampler(1.0 + 19 * Y[0], 200))
    learner = learner_of(weighted, validation=datasets()[:1])
    assert Y[0, rows_read(dataset, lambda: learner.train(model, 1))].float().mean() > 0.9


@pytest.mark.parametrize("distributed", [False, True])
def test_rounds_see_other_rows_although_the_loader_would_repeat_its_order(distributed):
    dataset = Lazy()
    sampler = DistributedSampler(dataset, 4, 0) if distributed else None
    learner = learner_of(
        DataLoader(dataset, 10, sampler=sampler), training=QUICK.changed(local_steps=2)
    )
    rows = rows_read(dataset, lambda: [learner.train(nn.Linear(6, 2), 1) for _ in range(20)])
    assert len(set(rows)) > 100


def test_an_epoch_of_a_loader_is_the_loaders_own():
    loader = DataLoader(datasets()[0], 30, collate_fn=lambda rows: default_collate(rows[::-1]))
    learner = learner_of(loader, training=EPOCH, validation=[loader])
    assert learner.samples == 200
    for ours, theirs in zip(learner.batches(), loader, strict=True):
        assert torch.equal(ours[0], theirs[0])


def test_holding_out_leaves_batch_norm_no_batch_of_one():
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 2))
    assert fitted(model, [DataLoader(datasets()[0], 53)], training=EPOCH).loss < 0.6


class Augmented(Lazy):
    def __getitem__(self, row):
        assert get_worker_info().dataset.is_open
        return self.x[row] + 0.1 * torch.randn(6), self.y[row]


def open_files(worker):
    get_worker_info().dataset.is_open = True


def test_workers_load_and_augment_anew_in_each_round_and_follow_the_seed():
    loader = DataLoader(Augmented(), 50, num_workers=2, worker_init_fn=open_files)
    learner = learner_of(loader, training=EPOCH)

    def inputs(seed):
        torch.manual_seed(seed)
        return torch.cat([x for x, _ in learner.batches()])

    first = inputs(1)
    assert torch.equal(first, inputs(1))
    assert 0.05 < (first - inputs(2)).std() < 0.3


class Flipping(DataLoader):
    def __iter__(self):
        return ((-x, 1 - y) for x, y in super().__iter__())


@pytest.mark.parametrize(
    "stream",
    [
        Streamed,
        lambda site: DataLoader(Streamed(site), 16),
        lambda site: DataLoader(Streamed(list(DataLoader(site, 16))), None),
        lambda site: Flipping(site, 16),
    ],
)
def test_streams_train_and_score_and_test(stream):
    first, second, third = datasets()
    sites = [stream(first), stream(second), stream(first)]
    result = run(nn.Linear(6, 2), sites, validation=[stream(third)] * 3, test=stream(third))
    assert result.history[-1].test_metric > 0.9
    assert learner_of(stream(first), validation=[third]).samples == 200


def test_a_stream_goes_on_where_the_last_round_stopped():
    dataset, model = Lazy(), nn.Linear(6, 2)
    few = QUICK.changed(local_steps=2, batch_size=20)
    made = job(model, [Streamed(dataset)], training=few, validation=datasets()[:1])
    made.check(model)
    train = made.learners["site-1"].train
    rows = rows_read(dataset, lambda: [train(model, round) for round in range(1, 11)])
    assert Counter(rows) == dict.fromkeys(range(200), 2)


class Endless(IterableDataset):
    def __iter__(self):
        return cycle(datasets()[0])


def test_an_endless_stream_has_epochs_of_its_length():
    class Measured(Endless):
        def __len__(self):
            return 96

    learner = learner_of(Measured(), training=EPOCH, validation=[Measured()])
    assert (len(list(learner.batches())), len(list(learner.held_out_batches()))) == (3, 3)


class Once(IterableDataset):
    def __init__(self):
        self.samples = iter(datasets()[0])

    def __iter__(self):
        return self.samples


@pytest.mark.parametrize(
    ("site", "has_validation", "cause"),
    [
        (lambda: Streamed(Lazy()), False, "pass validation="),
        (Endless, True, "give its dataset a __len__"),
        (Once, True, "must start afresh"),
        (lambda: DataLoader(Lazy(), 500, drop_last=True), True, "gives no batch"),
        (lambda: DataLoader(Lazy(), sampler=count()), True, "sampler needs a __len__"),
        (lambda: iter(Lazy()), True, "an IterableDataset or a DataLoader"),
    ],
)
def test_what_cannot_be_guessed_names_the_way_out(site, has_validation, cause, monkeypatch):
    monkeypatch.setattr(loaders, "MAX_COUNTED", 500)
    with pytest.raises(DataError, match=f"site-1: .*{cause}"):
        rehearse(nn.Linear(6, 2), [site()], validation=datasets()[:1] if has_validation else None)


def test_a_batch_size_that_a_loader_overrules_is_named(caplog):
    learner_of(DataLoader(Lazy(), 16))
    assert not caplog.text
    learner_of(DataLoader(Lazy(), 16), training=QUICK.changed(batch_size=64))
    assert "batch_size has no effect on the loader of site-1" in caplog.text


def test_under_privacy_a_loader_gives_only_its_dataset_and_collate_function(caplog):
    sizes = []

    def collate(samples):
        sizes.append(len(samples))
        return default_collate(samples)

    sites = [DataLoader(Lazy(), 7, shuffle=True, collate_fn=collate) for _ in range(3)]
    few = QUICK.changed(local_steps=3, batch_size=30)
    run(nn.Linear(6, 2), sites, rounds=2, training=few, privacy=PRIVACY, on_round=sizes.append)
    second_round = sizes[
        next(at for at, each in enumerate(sizes) if type(each) is not int) + 1 : -1
    ]
    assert set(second_round) == {1}
    assert 170 < len(second_round) < 370  # 3 sites x 3 steps x about 30
    assert "only the loader's dataset and collate function" in caplog.text


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        (lambda: Streamed(Lazy()), "a stream does not allow"),
        (lambda: DataLoader(Streamed(Lazy()), 8), "a stream does not allow"),
        (lambda: Flipping(Lazy(), 8), "a stream does not allow"),
        *[
            (lambda name=name: DataLoader(Lazy(), **SAMPLERS[name]()), "the loader's sampler")
            for name in ("weighted", "subset", "own batches")
        ],
    ],
)
def test_privacy_refuses_what_it_cannot_draw_from(site, cause):
    with pytest.raises(DataError, match=cause):
        run(nn.Linear(6, 2), [site()] * 3, validation=datasets(), privacy=PRIVACY)
