"""From a config's data section to each site's rows and a test set."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedga_secure.arrays import Indices
from fedga_secure.config.data import Data, Schema
from fedga_secure.config.file import Config
from fedga_secure.data import arrays, people, schema
from fedga_secure.data.encoder import Encoder
from fedga_secure.data.readers import read_table
from fedga_secure.data.rows import Rows
from fedga_secure.data.target import with_positive
from fedga_secure.errors import DataError, bullets
from fedga_secure.learning import splits

DEFAULT_PARTICIPANTS = 9
ROWS_PER_PARTICIPANT = 50  # fewer participants by default, rather than fewer rows each
PEOPLE_PER_PARTICIPANT = 10
PRIVATE_BUCKETS = 127
SURE_CLASS = 20  # people: under differential privacy, one more or less must not add a class
Parts = tuple[Schema, list[Rows], Rows | None, list[str]]  # each file's rows, test rows, notes


@dataclass(frozen=True)
class Loaded:
    schema: Schema
    sites: dict[str, Rows]
    tests: dict[str, Rows]  # each site's own; from a test file, only if it has the site column
    test: Rows | None  # that file, or else all sites' test rows
    notes: list[str]  # these hold no cell's value, so that a report may show them


def site_names(count: int) -> list[str]:
    return [f"site-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def random_for(seed: int, *purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, *(zlib.crc32(word.encode()) for word in purpose)])


def _paths(config: Config) -> list[Path]:
    data = config.data
    if data.target and not (data.path or data.sites):
        raise DataError("a target is named, but no data: give --data or data.path")
    return [config.locate(path) for path in ([data.path] if data.path else data.sites.values())]


def draft(config: Config) -> tuple[Schema, str | None, list[str]]:
    """The schema, the column that groups rows, and notes. They can be had even from a table
    whose cells do not all fit, so that the user has a config to correct."""
    paths, data = _paths(config), config.data
    if not paths or arrays.holds_arrays(paths[0]):
        loaded = load(config)
        columns, notes = _for_sharing(config, loaded.schema, Rows.joined([*loaded.sites.values()]))
        return columns, None, notes
    table, persons = _open(paths[0], config.columns, data)
    columns, notes = _complete(config, [(table, persons)])
    encoder = Encoder(with_positive(columns, data.positive))
    rows = encoder.rows(table, data, persons.group, data.site_column)
    if encoder.problems:
        encoder.notes.append(
            bullets("A run will be refused until these are settled", encoder.problems)
        )
    columns, withheld = _for_sharing(config, encoder.schema, rows)
    return columns, persons.group, notes + persons.notes + encoder.notes + withheld


def sure_classes(columns: Schema, rows: Rows) -> tuple[str, ...]:
    held = (rows.take(np.flatnonzero(rows.y == at)).people for at in range(len(columns.classes)))
    return tuple(name for name, n in zip(columns.classes, held, strict=True) if n >= SURE_CLASS)


def _for_sharing(config: Config, columns: Schema, rows: Rows) -> tuple[Schema, list[str]]:
    if not config.privacy or (sure := sure_classes(columns, rows)) == columns.classes:
        return columns, []
    note = (
        f"A class that under {SURE_CLASS} people hold is not listed, as it would tell of them. "
        "Add every class that there could be to `classes`, or its rows are left out."
    )
    return columns.changed(classes=sure, positive=None), [note]


def load(config: Config) -> Loaded:
    data, paths = config.data, _paths(config)
    read = _digits if not paths else _arrays if arrays.holds_arrays(paths[0]) else _tables
    columns, parts, test, notes = read(config, paths)
    columns = with_positive(columns, data.positive)
    fraction = 0 if test else data.test_fraction
    if data.sites:
        sites = dict(zip(data.sites, parts, strict=True))
    else:
        sites = _share_out(config, parts[0], columns, 1 - fraction)
    tests = {}
    for name, rows in sites.items():
        if fraction and len(rows) > 1:
            sites[name], tests[name] = map(rows.take, _carve(config, name, rows))
        elif test and test.sites is not None:
            own = np.flatnonzero(np.char.lower(test.sites) == name.lower())
            tests |= {name: test.take(own)} if len(own) else {}
    if config.participants not in (None, len(sites)):
        raise DataError(
            f"participants is {config.participants}, but the data has {len(sites)} sites"
        )
    if small := [f"{name}: {len(rows)}" for name, rows in sites.items() if len(rows) < 3]:
        raise DataError(
            bullets("too few rows to train on and hold out; use fewer participants", small)
        )
    if tests and not test:
        test = Rows.joined([*tests.values()])
    return Loaded(columns, sites, tests, test, notes)


def labelled(path: Path, columns: Schema, data: Data) -> tuple[Rows, list[str]]:
    """A file's rows under a finished run's columns, to test its model on."""
    if columns.shape:
        train, test = arrays.read_arrays(path, data.target)
        rows = arrays.as_rows(test or train, columns)
        return rows, arrays.left_out(test or train, rows)
    encoder = Encoder(columns)
    rows = _test_rows(encoder, path, data)
    if encoder.problems:
        raise DataError(bullets("the file does not fit the model", encoder.problems))
    return rows, encoder.notes


def _carve(config: Config, name: str, rows: Rows) -> tuple[Indices, Indices]:
    """A site sets the same rows aside here as it would in a real federation."""
    try:
        random = random_for(config.seed, "test", name)
        return splits.carve(rows.strata, config.data.test_fraction, random, rows.groups)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None


def _digits(config: Config, paths: list[Path]) -> Parts:
    from sklearn.datasets import load_digits

    digits = load_digits()
    data = arrays.Arrays(Path("digits"), digits.images[:, None], digits.target)
    columns = arrays.complete(Schema(), [data])
    return columns, [arrays.as_rows(data, columns)], None, []


def _arrays(config: Config, paths: list[Path]) -> Parts:
    data = config.data
    if data.site_column or data.group_column or data.event:
        raise DataError("site_column, group_column and event need a table, not arrays")
    pairs = [arrays.read_arrays(path, data.target) for path in paths]
    test = (
        arrays.read_arrays(config.locate(data.test), data.target)[0] if data.test else pairs[0][1]
    )
    columns = arrays.complete(config.columns, [part for part, _ in pairs])
    every = [part for part, _ in pairs] + ([test] if test else [])
    parts = [arrays.as_rows(each, columns) for each in every]
    notes = [note for each in map(arrays.left_out, every, parts) for note in each]
    return columns, parts[: len(pairs)], parts[-1] if test else None, notes


def _open(path: Path, columns: Schema, data: Data) -> schema.Source:
    if not data.target:
        raise DataError("name the column to predict, with --target or data.target")
    table = read_table(path, [data.target, data.event, *columns.features], data)
    return table, people.find(table, data, columns.features)


def _complete(config: Config, opened: list[schema.Source]) -> tuple[Schema, list[str]]:
    """Under differential privacy neither a list nor a count of categories comes from the data."""
    columns, notes = schema.complete(config.columns, opened, config.data)
    if config.privacy and not config.columns.features:
        hashed = dict.fromkeys(columns.codes, PRIVATE_BUCKETS)
        columns = columns.changed(categories={}, hashed=hashed)
    return columns, notes


def _tables(config: Config, paths: list[Path]) -> Parts:
    data, opened, problems = config.data, [], []
    for path in paths:
        try:
            opened.append(_open(path, config.columns, data))
        except DataError as error:
            problems.append(str(error))
    if not opened:
        raise DataError("\n".join(dict.fromkeys(problems)))
    columns, notes = _complete(config, opened)
    encoder = Encoder(with_positive(columns, data.positive))
    # With a file for each site, only a test file has a use for the site column.
    site_column = None if data.sites else data.site_column
    parts = [encoder.rows(table, data, persons.group, site_column) for table, persons in opened]
    test = _test_rows(encoder, config.locate(data.test), data) if data.test else None
    if problems := problems + encoder.problems:
        raise DataError(bullets("the data does not fit the run", problems))
    notes += [note for _, persons in opened for note in persons.notes]
    return columns, parts, test, list(dict.fromkeys(notes + encoder.notes))


def _test_rows(encoder: Encoder, path: Path, data: Data) -> Rows:
    table, persons = _open(path, encoder.schema, data)
    group, site = (
        name if name and name in table else None for name in (persons.group, data.site_column)
    )
    return encoder.rows(table, data, group, site)


def _share_out(config: Config, rows: Rows, columns: Schema, trained_on: float) -> dict[str, Rows]:
    data, random = config.data, random_for(config.seed, "sites")
    if rows.sites is not None:
        return {str(n): rows.take(np.flatnonzero(rows.sites == n)) for n in np.unique(rows.sites)}
    fitting = int(len(rows) * trained_on) // ROWS_PER_PARTICIPANT
    fitting = min(fitting, rows.people // PEOPLE_PER_PARTICIPANT)
    count = config.participants or max(config.fewest, min(DEFAULT_PARTICIPANTS, fitting))
    if data.split == "iid":
        parts = splits.evenly(rows.strata, count, random, rows.groups)
    else:
        labels = (
            rows.strata
            if columns.task != "regression"
            else np.digitize(rows.y, np.quantile(rows.y, [0.2, 0.4, 0.6, 0.8]))
        )
        parts = splits.dirichlet(labels, count, data.alpha, random, rows.groups)
    return dict(zip(site_names(count), map(rows.take, parts), strict=True))
