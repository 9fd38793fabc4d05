"""From a config's data section to each site's rows: read, propose a schema, check, and divide."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedga_secure.config.data import Data, Schema
from fedga_secure.config.file import Config
from fedga_secure.data import cells, partition
from fedga_secure.data.arrays import Arrays, holds_arrays, read_arrays
from fedga_secure.data.checking import privacy, samples
from fedga_secure.data.checking.encoder import Encoder
from fedga_secure.data.guessing import listing, people
from fedga_secure.data.guessing.schema import Source, propose, propose_for_arrays
from fedga_secure.data.guessing.target import with_positive
from fedga_secure.data.readers import read_table
from fedga_secure.data.rows import Rows
from fedga_secure.errors import DataError, bullets


@dataclass(frozen=True)
class Loaded:
    """A run's data, ready to train on."""

    schema: Schema
    sites: dict[str, Rows]  # each site's training rows
    tests: dict[str, Rows]  # each site's own; from a test file, only if it has the site column
    test: Rows | None  # that file, or else all sites' test rows
    notes: list[str]  # these hold no cell's value, so that a report may show them


class Files(NamedTuple):
    """A run's data before it is divided."""

    schema: Schema
    rows: list[Rows]  # of each file
    test: Rows | None
    head_counts: Counter[str]  # under privacy: the people in the files, by their site's key
    notes: list[str]


def load(config: Config, keeps_old_split: bool = False) -> Loaded:
    """Read the config's data and divide it. Without any, it is scikit-learn's digits.

    Under differential privacy, nobody's place depends on another's data, and every site's rows
    are a `partition.Part`. Raises `DataError` with all that is wrong in the files.
    `keeps_old_split` is as in `partition.is_stratified`.
    """
    if config.privacy:
        privacy.check_split(config.data)
    files = _tables(config) if has_tables(config) else load_arrays(config)
    notes = files.notes
    if config.privacy:
        privacy.check_classes(config, files.schema, files.rows)
        notes = [*notes, *privacy.notes(config.columns)]
    sites, tests = partition.divide(
        config, files.schema, files.rows, files.head_counts, files.test, keeps_old_split
    )
    test = files.test
    if tests and not test:
        test = Rows.joined([*tests.values()])
    return Loaded(files.schema, sites, tests, test, notes)


def labelled(path: Path, schema: Schema, data: Data) -> tuple[Rows, list[str]]:
    """Read a file under a finished run's schema, to test its model on. Return rows and notes."""
    if schema.shape:
        training, test = read_arrays(path, data.target)
        return samples.labelled(test or training, schema)
    encoder = Encoder(schema)
    rows = _test_rows(encoder, path, data)
    encoder.refuse_problems("the file does not fit the model")
    return rows, encoder.notes


def paths(config: Config) -> dict[str, Path]:
    """Return the config's data files by site. One file that is to be shared out has the name ""."""
    data = config.data
    if data.target and not (data.path or data.sites):
        raise DataError("a target is named, but no data: give --data or data.path")
    given = {"": data.path} if data.path else data.sites
    return {site: config.locate(path) for site, path in given.items()}


def has_tables(config: Config) -> bool:
    """Tell whether the config's data is tables, rather than arrays or the built-in digits."""
    first = next(iter(paths(config).values()), None)
    return first is not None and not holds_arrays(first)


def open_table(path: Path, schema: Schema, data: Data) -> Source:
    """Read a table that is to hold the target and the schema's columns, and find its people."""
    if not data.target:
        raise DataError("name the column to predict, with --target or data.target")
    table = read_table(path, [data.target, data.event, *schema.features], data)
    return Source(table, people.find(table, data, schema.features))


def load_arrays(config: Config) -> Files:
    """Read the config's npz files or IDX folders or, if it names none, the digits."""
    data = config.data
    if data.site_column or data.group_column or data.event:
        raise DataError("site_column, group_column and event need a table, not arrays")
    pairs = {site: read_arrays(path, data.target) for site, path in paths(config).items()}
    if pairs:
        stated = config.columns
        parts = {site: training for site, (training, _) in pairs.items()}
        _, test = next(iter(pairs.values()))
        if data.test:
            test, _ = read_arrays(config.locate(data.test), data.target)
    else:
        stated, parts, test = Schema(), {"": _digits()}, None
    schema = propose_for_arrays(stated, [*parts.values()], config.min_people)
    schema = with_positive(schema, data.positive)

    rows, notes = [], []
    for arrays in filter(None, [*parts.values(), test]):
        own_rows, own_notes = samples.labelled(arrays, schema)
        rows.append(own_rows)
        notes += own_notes
    test_rows = rows.pop() if test else None
    head_counts = Counter({cells.key(site): len(arrays.x) for site, arrays in parts.items()})
    return Files(schema, rows, test_rows, head_counts, notes)


def _digits() -> Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Arrays(Path("digits"), digits.images[:, None], digits.target)


def _tables(config: Config) -> Files:
    data = config.data
    sources, problems = [], []
    head_counts = Counter[str]()
    for site, path in paths(config).items():
        try:
            source = open_table(path, config.columns, data)
            if config.privacy:
                source = privacy.without_guesses(source, data)
                head_counts += privacy.head_counts(source.table, site, data)
            sources.append(source)
        except DataError as error:
            problems.append(str(error))
    if not sources:
        raise DataError("\n".join(dict.fromkeys(problems)))

    schema, notes = propose(config, sources)
    encoder = Encoder(with_positive(schema, data.positive))
    # With a file for each site, only a test file has a use for the site column.
    site_column = None if data.sites else data.site_column
    files = [
        encoder.labelled(table, data, identifiers.group, site_column)
        for table, identifiers in sources
    ]
    test = _test_rows(encoder, config.locate(data.test), data) if data.test else None
    if problems or encoder.problems:
        raise DataError(bullets("the data does not fit the run", problems + encoder.problems))

    for number, source in enumerate(sources):
        notes += source.identifiers.notes
        if not config.privacy:  # a private run hashes what is not listed, and names none of it
            files[number], withheld = _without_names(files[number], source, schema, config)
            notes += withheld
    notes = list(dict.fromkeys(notes + encoder.notes))
    return Files(encoder.schema, files, test, head_counts, notes)


def _without_names(
    rows: Rows, source: Source, schema: Schema, config: Config
) -> tuple[Rows, list[str]]:
    """A run publishes the unlisted values that many rows share, so it must not see people's."""
    assert rows.names is not None
    table, identifiers = source
    is_withheld = np.zeros(rows.names.shape, bool)
    notes = []
    for place, feature in enumerate(schema.codes):
        keys = rows.names[:, place]
        if not any(keys):
            continue
        withheld = listing.peoples_names(table[feature], identifiers, config.min_people)
        is_withheld[:, place] = [key in withheld for key in keys]
        if count := is_withheld[:, place].sum():
            notes.append(
                f"{table.path}, column {feature!r}: {count} rows hold what may be a person's "
                "name, so nothing is learnt from it. To use such values, list them under "
                "[columns.categories]."
            )
    if notes:
        rows = replace(rows, names=np.where(is_withheld, "", rows.names))
    return rows, notes


def _test_rows(encoder: Encoder, path: Path, data: Data) -> Rows:
    """A test file may lack the columns for people and sites."""
    table, identifiers = open_table(path, encoder.schema, data)
    group, site = (
        name if name and name in table else None for name in (identifiers.group, data.site_column)
    )
    return encoder.labelled(table, data, group, site)
