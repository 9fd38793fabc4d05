"""Accuracy against epsilon on Adult, and a round's time, both beside Opacus.

    python benchmarks/privacy.py accuracy FOLDER   # with adult-train.csv.gz and adult-test.csv.gz
    python benchmarks/privacy.py time FOLDER [TRANSFORMER]

The federation gets no setting but epsilon. Opacus gets exact scaling and lists of categories for
nothing, its tighter default accountant, and the better of two recipes.
"""

import copy
import gzip
import math
import sys
import time
import warnings
from functools import cache, partial
from itertools import chain, count, islice
from pathlib import Path
from statistics import fmean, median, stdev

import torch
from common import CACHE, ROOT, publish, sweep
from opacus import PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.utils.data import DataLoader, TensorDataset

from fedga_secure.analyses.sums import add_up
from fedga_secure.config.file import Config
from fedga_secure.data import sources
from fedga_secure.data.preparation import Preparation
from fedga_secure.data.preprocessing import Design
from fedga_secure.learning.objective import Objective
from fedga_secure.learning.table_model import TableModel, private_clip_for
from fedga_secure.parties.journal import Journal
from fedga_secure.report import charts
from fedga_secure.runtime.config_job import from_config
from fedga_secure.runtime.job import from_datasets
from fedga_secure.runtime.local import LocalRun
from fedga_secure.settings.run import Settings

SITES, DELTA, EPSILONS = 4, 1e-5, (0.3, 1, 3, 8)
SIZES = {"Adult": None, "1,000 rows": 1000}
TARGETS = {("Adult", 1): range(3), ("1,000 rows", 3): range(6)}  # seeds; elsewhere there are two
noise_for = cache(partial(get_noise_multiplier, target_delta=DELTA, accountant="prv"))
warnings.simplefilter("ignore")


def config_for(folder, size, seed, **settings):
    """Each seed of a cut table has other rows."""
    path = Path(folder, "adult-train.csv.gz").resolve()
    test = path.with_name("adult-test.csv.gz")
    if rows := SIZES[size]:
        header, *lines = gzip.decompress(path.read_bytes()).splitlines(True)
        path = CACHE / f"adult-{rows}-{seed}.csv"
        path.write_bytes(b"".join([header, *lines[(seed + 1) * rows :][:rows]]))
    data = {"path": path, "test": test, "target": "income"}
    return Config(data=data, seed=seed, **{"participants": SITES} | settings)


def scores(scaling, model, test):
    risks = scaling.predict(model, test)
    return roc_auc_score(test.y, risks[:, 1]), float((risks.argmax(1) == test.y).mean())


def private_federation(case):
    folder, size, epsilon, seed = case
    config = config_for(folder, size, seed, privacy={"epsilon": epsilon})
    job = from_config(config)
    unwatched = type(job)(job.build, job.learners)  # no test in every round
    model = LocalRun(unwatched, config).run().model
    return scores(job.scaling, model, job.test_rows)


@cache
def in_the_open(folder, size, seed, plain):
    config = config_for(folder, size, seed, participants=1)
    loaded = sources.load(config)
    (rows,) = loaded.sites.values()
    design = Design(columns=loaded.schema, model=config.model, plain=plain)
    preparation = Preparation("all", config.changed(min_people=1), design)
    return add_up([preparation.exact(rows, rows)]), rows, loaded.test


def opacus_steps(model, dataset, batch, lr, noise, clip, collate=None):
    """A function that trains so many steps, in the way of Opacus's own tutorials.

    Its hooks cannot follow the table model, for which it takes gradients from `torch.func`.
    """
    bare, is_hooked = model, not isinstance(model, TableModel)
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model.train(),
        optimizer=torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr),
        data_loader=DataLoader(dataset, batch, collate_fn=collate),
        noise_multiplier=noise,
        max_grad_norm=clip,
        grad_sample_mode="hooks" if is_hooked else "no_op",
    )
    batches, objective = chain.from_iterable(loader for _ in count()), Objective()

    def loss_of_one(weights, *sample):
        *inputs, target = (each[None] for each in sample)
        return nn.functional.cross_entropy(functional_call(bare, weights, (*inputs,)), target)

    def backward(batch):
        if is_hooked:
            return (
                model(**batch).loss if collate else objective.step(model, batch).loss
            ).backward()
        weights = {name: each.detach() for name, each in bare.named_parameters()}
        found = vmap(grad(loss_of_one), (None, 0, 0, 0, 0))(weights, *batch)
        for name, each in bare.named_parameters():
            each.grad_sample = found[name]
        return None

    def train(steps, decay=False):
        for step, each in enumerate(islice(batches, steps)):
            optimizer.param_groups[0]["lr"] = lr * (1 - decay * step / steps)
            optimizer.zero_grad()
            backward(each)
            optimizer.step()

    return train


def private_peer(case):
    folder, size, epsilon, seed, is_pooled, plain = case
    scaling, rows, test = in_the_open(folder, size, seed, plain)
    if not is_pooled:
        rows = rows.take(torch.arange(seed % SITES, len(rows), SITES).numpy())
    clip = 1.0 if plain else private_clip_for(len(rows), epsilon)
    batch, steps, lr = (256, 200, 0.003) if plain else (512, 100, 0.025)
    steps *= SITES if is_pooled and not SIZES[size] else 1
    rate = 1 / math.ceil(len(rows) / batch)
    noise = noise_for(target_epsilon=epsilon, sample_rate=rate, steps=steps)
    model = scaling.build(Path(), seed)
    dataset = TensorDataset(*scaling.inputs(rows), scaling.targets(rows))
    opacus_steps(model, dataset, batch, lr, noise, clip)(steps, decay=not plain)
    return scores(scaling, model, test)


def accuracy(folder):
    points = [(size, epsilon) for size in SIZES for epsilon in EPSILONS]
    cases = {at: [(folder, *at, seed) for seed in TARGETS.get(at, range(2))] for at in points}

    def peer(at, is_pooled, plains=(False, True)):
        recipes = ([(*case, is_pooled, plain) for case in cases[at]] for plain in plains)
        found = ([*sweep(private_peer, each).values()] for each in recipes)
        return max(found, key=lambda seeds: fmean(auroc for auroc, _ in seeds))

    results = {
        "4 sites": {at: [*sweep(private_federation, cases[at]).values()] for at in points},
        "Opacus, pooled": {at: peer(at, True) for at in points},
        "Opacus, a site alone": {at: peer(at, False) for at in points},
        "Alone, perceptron": {at: peer(at, False, [True]) for at in points},
    }

    def cell(seeds):
        aurocs, accuracies = zip(*seeds, strict=True)
        return f"{fmean(aurocs):.3f} ± {stdev(aurocs):.3f}, {fmean(accuracies):.1%}"

    rows = [[*at, len(cases[at]), *(cell(each[at]) for each in results.values())] for at in points]
    publish("privacy.md", "accuracy", [["Data", "Epsilon", "Seeds", *results], *rows])
    draw(results)


def draw(results):
    """Each table's AUROC and accuracy, on a logarithmic axis of epsilon."""
    across = partial(
        charts.Axis, ticks=[*map(math.log, EPSILONS)], label=lambda x: f"{math.exp(x):.1f}"
    )
    pictures = []
    for place, (size, figure) in enumerate((size, at) for at in (0, 1) for size in SIZES):
        curves = {
            name: [(math.log(e), fmean(seed[figure] for seed in each[size, e])) for e in EPSILONS]
            for name, each in results.items()
        }
        values = [value for curve in curves.values() for _, value in curve]
        up = charts.Axis.around(("AUROC", "accuracy")[figure], values, "{:.2f}".format)
        picture = charts.plot(across(f"epsilon ({size})"), up, curves=curves, dots=True)
        where = f'x="{520 * (place % 2)}" y="{320 * (place // 2)}" width="520" height="320"'
        pictures.append(str(picture).replace("<svg", f"<svg {where}", 1))
    frame = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1040 640">'
    (ROOT / "docs" / "privacy.svg").write_text("\n".join([frame, *pictures, "</svg>\n"]))


def seconds(train):
    start = time.process_time()
    train()
    return time.process_time() - start


def models_to_time(folder, transformer):
    """Each with its data, and how samples are batched."""
    scaling, rows, _ = in_the_open(folder, "Adult", 0, False)
    rows = rows.take(torch.arange(0, len(rows), SITES).numpy())
    table = TensorDataset(*scaling.inputs(rows), scaling.targets(rows))
    yield "table model, Adult", scaling.build(Path()), table, 512, None

    cnn = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.GroupNorm(4, 16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GroupNorm(4, 32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    images = TensorDataset(torch.rand(5120, 1, 28, 28), torch.randint(10, (5120,)))
    yield "CNN with GroupNorm", cnn, images, 256, None

    if transformer:
        import peft
        import transformers as hf

        tokenizer = hf.AutoTokenizer.from_pretrained(transformer)
        model = peft.get_peft_model(
            hf.AutoModelForSequenceClassification.from_pretrained(transformer),
            peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules="all-linear"),
        )
        texts = [{**tokenizer("a word " * (4 + n % 29)), "labels": n % 2} for n in range(640)]
        yield "LoRA, 10 to 66 tokens", model, texts, 32, hf.DataCollatorWithPadding(tokenizer)


def timing(folder, transformer=None):
    torch.set_num_threads(1)
    rows = [["Model", "Batch", "Ours (ms a step)", "Opacus", "Ratio"]]
    for name, model, data, batch, collate in models_to_time(folder, transformer):
        steps = 2 if collate else 10
        training = {"batch_size": batch, "local_steps": steps}
        settings = Settings(privacy={"epsilon": 3}, training=training)
        job = from_datasets(None, settings, {"a": data}, collate_fn=collate)
        learner = job.protected(settings, model, Journal(), local=True).learner("a")
        peer = opacus_steps(copy.deepcopy(model), data, batch, 0.003, 1.0, 1.0, collate)
        pairs = [
            (seconds(partial(learner.train, model.train(), round)), seconds(partial(peer, steps)))
            for round in range(1, 9)
        ]
        ours, theirs = (median(each) * 1000 / steps for each in zip(*pairs[1:], strict=True))
        rows.append([name, batch, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"])
    publish("privacy.md", "time", rows)


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    {"accuracy": accuracy, "time": timing}[sys.argv[1]](*sys.argv[2:])
