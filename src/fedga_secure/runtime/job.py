"""A job: the model to train, each participant's learner, and how to test the result."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torch import nn

from fedga_secure.analyses.sums import Analysis
from fedga_secure.data import sources
from fedga_secure.errors import ConfigError, DataError, bullets, describe, require
from fedga_secure.learning import dry_run, models, modes
from fedga_secure.learning.generators import devices_of, seeded
from fedga_secure.learning.learner import Learner, named_numbers
from fedga_secure.learning.objective import Loss, Metric, Objective
from fedga_secure.learning.samples import Collate, Samples
from fedga_secure.learning.trainer import Trainer
from fedga_secure.protocol.site.journal import Journal
from fedga_secure.settings.run import Settings

if TYPE_CHECKING:
    from fedga_secure.runtime.protection import Protection

Sites = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Job:
    build: Callable[[], nn.Module]  # gives a new copy of the initial model
    learners: Mapping[str, Learner]
    test: Callable[[nn.Module], float] | None = None  # gives the headline figure
    notes: list[str] = field(default_factory=list)
    start: str = field(default="", kw_only=True)  # digest of the scaling that a run starts from
    earlier: Path | None = field(default=None, kw_only=True)  # the folder of the run it starts from
    protection: "Protection | None" = field(default=None, kw_only=True)

    def protected(
        self, settings: Settings, model: nn.Module, journal: Journal, *, local: bool
    ) -> Self:
        """The same job, under differential privacy if the settings ask for that."""
        if not settings.privacy:
            return self
        require("opacus", "privacy", "Differential privacy")
        from fedga_secure.runtime.protection import Protection

        protection = Protection(self.learners, settings, model, journal, self.earlier, local=local)
        return replace(self, protection=protection)

    @property
    def samples(self) -> dict[str, int]:
        """Each site's sample count as the other parties are told it.

        Under privacy that is the public count. Use no other as a weight, since the true number
        of rows could be solved from the result.
        """
        return {name: self.learner(name).samples for name in self.learners}

    def evaluation(self, name: str, model: nn.Module) -> Analysis[Any] | None:
        """Return this site's part in judging the final model over all sites, if there is one."""
        return None

    def learner(self, name: str) -> Learner:
        """The one that the protocol may ask."""
        return (self.protection or self).learners[name]

    def for_testing(self, model: nn.Module) -> nn.Module:
        """Test rows must leave no trace in a private model."""
        return models.clone(model, share_frozen=True) if self.protection else model

    def starting_from(self, run: str | Path | None) -> Self:
        """The same job, with an earlier run's model as its initial one."""
        if run is None:
            return self

        def trained() -> nn.Module:
            model = self.build()
            models.load(model, Path(run, models.FILE))
            return model

        return replace(self, build=trained, earlier=Path(run))

    def rehearse(self, model: nn.Module, *, saving: bool = True) -> None:
        """Try the model on the data, changing neither, and raise with every problem found.

        A user's own learner or test function is not called, as that may have effects.
        """
        sites = {n: each for n, each in self.learners.items() if isinstance(each, Trainer)}
        scorer = self.test.source if isinstance(self.test, _Test) else None
        tests = {"test": scorer} if isinstance(scorer, Trainer) else {}
        failures = dry_run.problems_of(model, sites, tests) if sites or tests else {}
        places = defaultdict(list)
        for name, error in failures.items():
            places[describe(error)].append(name)
        problems = models.unsavable(model) if saving else []
        problems += [f"{_listed(names)}: {cause}" for cause, names in places.items()]
        if problems:
            cause = next(iter(failures.values()), None)
            raise DataError(bullets("the run cannot start", problems)) from cause

    def measure(self, model: nn.Module) -> dict[str, float]:
        """The test's numbers by name, the headline first. Leaves the model's modes as they are."""
        if not self.test:
            return {}
        return (self.test if isinstance(self.test, _Test) else _Test(self.test)).measure(model)

    def metrics(self, model: nn.Module) -> dict[str, float]:
        """The figures of the final model, which may be more than each round's."""
        return self.measure(model)

    def files(self) -> dict[str, str]:
        """What must be stored beside the model to use it."""
        return {}

    def alone(self, name: str) -> "Job":
        """The job as one participant would do it by itself."""
        return Job(self.build, {name: self.learners[name]}, self.test)


@dataclass(frozen=True)
class _Test:
    """A test set, or a user's function that gives a number or a dict of them."""

    source: Trainer | Callable[[nn.Module], Any]

    def __call__(self, model: nn.Module) -> float:
        return next(iter(self.measure(model).values()))

    def measure(self, model: nn.Module) -> dict[str, float]:
        with seeded(0, devices_of(model)), modes.evaluating(model):
            if not isinstance(self.source, Trainer):
                return named_numbers(self.source(model), "test")
            score = self.source.score(model)
            return named_numbers(score.metrics or score.fitness, "metric")


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} others"


def _named(sites: Sites, what: str) -> dict[str, Any]:
    if isinstance(sites, Mapping):
        return {str(name): site for name, site in sites.items()}
    if not isinstance(sites, list | tuple):
        raise ConfigError(f"{what} must be a list or dict with one entry for each participant")
    return dict(zip(sources.site_names(len(sites)), sites, strict=True))


def from_datasets(
    build: Callable[[], nn.Module],
    settings: Settings,
    sites: Sites,
    validation: Sites | None = None,
    test: Any = None,
    loss: Loss | None = None,
    metric: Metric | None = None,
    collate_fn: Collate | None = None,
) -> Job:
    named, training, objective = _named(sites, "sites"), settings.training, Objective(loss, metric)
    held = _named(validation, "validation") if validation is not None else None
    if held is not None and held.keys() != named.keys():
        raise ConfigError("validation needs one dataset for each site, under the same names")

    trainer = partial(Trainer, training=training, objective=objective, rounds=settings.rounds)

    def learner(name: str, site: Any) -> Learner:
        if isinstance(site, Learner):
            return site
        data = Samples(site, collate_fn)
        if held:
            return trainer(data, Samples(held[name], collate_fn))
        random = sources.random_for(settings.seed, "holdout", name)
        kept, held_out = data.hold_out(training.holdout, random)
        return trainer(data if settings.privacy else kept, held_out)  # a private site never scores

    learners, problems = {}, []
    for name, site in named.items():
        try:
            learners[name] = learner(name, site)
        except DataError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise DataError(bullets("some sites' data cannot be used", problems))
    if test is not None and not callable(test):
        rows = Samples(test, collate_fn)
        test = trainer(rows, rows)
    return Job(build, learners, None if test is None else _Test(test))
