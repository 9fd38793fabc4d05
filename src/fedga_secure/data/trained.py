"""A finished run's preprocessing and model: to predict with, or to start another run from."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict
from torch import nn

from fedga_secure.analyses.tallies import Sums
from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.data.preprocessing import FILE, Preprocessing
from fedga_secure.errors import ConfigError, DataError, bullets
from fedga_secure.learning import models
from fedga_secure.migrate.preprocessing import Version1
from fedga_secure.records import Record, parse
from fedga_secure.settings.run import differences, flatten
from fedga_secure.storage import read_file

MODEL = "model.safetensors"


class _Versioned(Record):
    model_config = ConfigDict(extra="ignore")

    version: Literal[1, 2] = 1


def read_preprocessing(run: Path) -> Preprocessing:
    if not (path := run / FILE).exists():
        raise DataError(f"{run} is not a finished run on data files: it has no {path.name}")
    stored = read_file(path, "the preprocessing")
    if parse(_Versioned, stored, str(path)).version == 1:
        stored = parse(Version1, stored, str(path)).upgraded()
    return parse(Preprocessing, stored, str(path))


def from_version_1_sums(config: Config, schema: Schema, sums: Sums) -> Preprocessing:
    return parse(Preprocessing, Version1.from_sums(config, schema, sums).upgraded(), "a checkpoint")


def load_run(run: Path, code: Path) -> tuple[Preprocessing, nn.Module]:
    """`code` is the folder that holds the module of the model's factory, if it has one."""
    scaling = read_preprocessing(run)
    if (factory := scaling.model.factory) and not _is_local(factory, code):
        raise ConfigError(f"the model is built by {factory}; give its module's folder with --code")
    model = scaling.build(code.resolve())
    models.load(model, run / MODEL)
    return scaling, model


def _is_local(factory: str, folder: Path) -> bool:
    """A run folder may come from someone else, so it cannot name just any installed function."""
    module = folder.joinpath(*factory.partition(":")[0].split("."))
    return module.with_suffix(".py").is_file() or (module / "__init__.py").is_file()


def continued(run: Path, config: Config) -> Preprocessing:
    """An earlier run's preprocessing for this config. What the config leaves open, it settles."""
    earlier = read_preprocessing(run)
    stated = config.model.model_dump(include=config.model.model_fields_set - {"threshold"})
    model = earlier.model.changed(**stated | {"factory": config.model.factory})
    ours = _terms(_completed(config.columns, earlier.columns), model.model_dump())
    theirs = _terms(earlier.columns, earlier.model.model_dump())
    problems = differences(ours, theirs, f"in {run}")
    balanced = config.data.class_weights == "balanced" and bool(earlier.columns.classes)
    if balanced and not earlier.class_weights:
        problems.append(f"'data.class_weights' is 'balanced' here, but {run} has no weights")
    if problems:
        raise ConfigError(bullets(f"this run cannot start from {run}", problems))
    positive = config.columns.positive or earlier.columns.positive
    changes = {
        "columns": earlier.columns.changed(positive=positive),
        "model": model.changed(threshold=config.model.threshold),
        "target": config.data.target or "y",
        "event": config.data.event,
        "class_weights": earlier.class_weights if balanced else None,
        "threshold": config.model.threshold or 0.5,
    }
    return earlier.model_copy(update=changes)


def _completed(stated: Schema, earlier: Schema) -> Schema:
    base = stated if stated.features or stated.shape else earlier
    return base.changed(task=stated.task or earlier.task, classes=stated.classes or earlier.classes)


def _terms(columns: Schema, model: dict[str, object]) -> dict[str, object]:
    return flatten({"columns": columns.model_dump(exclude={"positive"}), "model": model})
