"""Small jobs on datasets, rehearsed and run."""

from functools import partial

import torch
from torch.utils.data import TensorDataset

import fedga_secure as fedga
from fedga_secure.learning import models
from fedga_secure.runtime.job import from_datasets
from fedga_secure.settings.run import Settings

X = torch.randn(3, 200, 6, generator=torch.Generator().manual_seed(0))
Y = (X[..., 0] > 0).long()
QUICK = fedga.Training(lr=0.03)


def datasets(y=Y, x=X):
    return [TensorDataset(*part) for part in zip(x, y, strict=True)]


def job(model, sites=None, training=QUICK, **options):
    build = partial(models.clone, model)
    return from_datasets(build, Settings(training=training), sites or datasets(), **options)


def rehearse(model, sites=None, **options):
    job(model, sites, **options).check(model)


def fitted(model, sites=None, rounds=5, **options):
    """The first site's score, after it has trained the model alone."""
    made = job(model, sites, **options)
    made.check(model, saving=False)
    learner = made.learners["site-1"]
    for round in range(1, rounds + 1):
        learner.train(model, round)
    return learner.score(model)


def run(model, sites=None, **options):
    defaults = {"rounds": 4, "scheme": "plain", "training": QUICK}
    return fedga.train(model, sites or datasets(), **defaults | options)
