"""Proposing a schema: the task, the classes, and what each column is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedga_secure.config.data import Data, Schema
from fedga_secure.config.file import Config
from fedga_secure.data import cells, quantities
from fedga_secure.data.arrays import Arrays
from fedga_secure.data.guessing import kinds, listing, target
from fedga_secure.data.guessing.people import Identifiers
from fedga_secure.data.rows import Rows
from fedga_secure.data.table import Column, Table
from fedga_secure.errors import DataError

PRIVATE_BUCKETS = 127
_MANY_NUMBERS = 2000


class Source(NamedTuple):
    """One file's table, and what it shows about whose its rows are."""

    table: Table
    identifiers: Identifiers


def propose(config: Config, sources: Sequence[Source]) -> tuple[Schema, list[str]]:
    """Fill in what the config's columns leave open, from the tables of one or more sites.

    Returns the schema, and a note for each column that is left out.
    """
    schema, data = config.columns, config.data
    assert data.target
    tables = [source.table for source in sources]
    ignored = () if schema.features else data.ignore
    for name in [data.target, *data.recode, *ignored]:
        if not any(table.called(name) for table in tables):
            raise tables[0].lacks(name)
    outcomes = _parts(sources, data.target)
    if not outcomes:
        raise tables[0].lacks(data.target)

    if data.event:
        schema = schema.changed(task="survival")
    elif schema.classes:
        schema = schema.changed(task="classification")
    elif schema.task != "regression":
        schema = target.with_task(schema, outcomes, config.min_people)
    notes: list[str] = []
    if not schema.features:
        schema, notes = _with_features(schema, sources, data, config.min_people)
        if config.privacy:  # neither a list nor a count of categories may come from the data
            buckets = dict.fromkeys(schema.codes, PRIVATE_BUCKETS)
            schema = schema.changed(categories={}, hashed=buckets)
    return schema, notes


def propose_for_arrays(schema: Schema, parts: Sequence[Arrays], min_people: int) -> Schema:
    """Fill in the task, the classes and the shape that a schema leaves open."""
    labels = np.concatenate([part.labels() for part in parts])
    values, counts = np.unique(labels, return_counts=True)
    stored_as_float = any(part.y is not None and part.y.dtype.kind == "f" for part in parts)
    are_images = parts[0].x.ndim > 2
    too_many = len(values) > target.MAX_NUMERIC_CLASSES and (stored_as_float or not are_images)
    is_quantity = values.dtype.kind == "f" or (too_many and values.dtype.kind in "iu")
    task = schema.task or ("regression" if is_quantity and not schema.classes else "classification")
    classes = schema.classes
    if task == "classification" and not classes:
        if values.dtype.kind in "SU":  # a rare text may be one person's
            values = values[counts >= min_people]
        classes = tuple(map(str, values))
        if not classes:
            raise DataError(
                f"{parts[0].path}: no label has {min_people} samples; list the classes in [columns]"
            )
    return schema.changed(task=task, classes=classes, shape=schema.shape or parts[0].x.shape[1:])


def private_class_size(min_people: int) -> int:
    """Return how many people a class needs, so that one more or less hardly ever decides on it."""
    return max(20, 4 * min_people)


def large_classes(schema: Schema, rows: Rows, people: int) -> tuple[str, ...]:
    """Return the schema's classes that at least so many `people` hold."""
    return tuple(
        name
        for number, name in enumerate(schema.classes)
        if rows.take(np.flatnonzero(rows.y == number)).people >= people
    )


def _parts(sources: Sequence[Source], name: str) -> listing.Parts:
    return [(table[name], identifiers) for table, identifiers in sources if name in table]


def _candidates(tables: Sequence[Table], data: Data) -> list[str]:
    """Name the columns without another role, sorted so that a file's order makes no difference."""
    ignored = [each for name in data.ignore for table in tables for each in table.called(name)]
    special = [data.target, data.event, data.site_column, data.group_column, *ignored]
    names = {cells.fold(name): name for table in reversed(tables) for name in table.names}
    keys = names.keys() - {cells.fold(name) for name in special if name}
    return [names[key] for key in sorted(keys)]


def _with_features(
    schema: Schema, sources: Sequence[Source], data: Data, min_people: int
) -> tuple[Schema, list[str]]:
    tables = [source.table for source in sources]
    identifiers = {cells.fold(name) for each in sources for name in each.identifiers.columns}
    groups = {cells.fold(each.identifiers.group or "") for each in sources}
    numbers, dates = [], []
    listed, slots, left_out = {}, {}, {}
    for name in _candidates(tables, data):
        if cells.fold(name) in identifiers:
            left_out[name] = "it looks like an identifier"
            continue
        if _starts_with_many_numbers(_first(tables, name)):
            numbers.append(name)
            continue
        parts = _parts(sources, name)
        columns = [column for column, _ in parts]
        kind = kinds.kind_of(columns)
        if kind == "number":
            numbers.append(name)
        elif kind == "date":
            dates.append(name)
        elif kind == "empty":
            left_out[name] = "it is empty"
        elif cells.fold(name) in groups:
            left_out[name] = "it looks like an identifier"
        elif kinds.is_free_text(columns):
            left_out[name] = "nearly every row has a text of its own"
        else:
            listed[name], slots[name] = listing.categories(parts, min_people)

    measured = [*numbers, data.target] if data.target and not schema.classes else numbers
    units = {name: _unit(_first(tables, name)) for name in measured}
    schema = schema.changed(
        numbers=numbers,
        dates=dates,
        categories={name: values for name, values in listed.items() if values},
        hashed={name: count for name, count in slots.items() if count},
        units={name: unit for name, unit in units.items() if unit},
    )
    notes = [f"Column {name!r} is left out: {why}." for name, why in left_out.items()]
    if not schema.features:
        raise DataError(" ".join([f"{tables[0].path} has no column to learn from.", *notes]))
    return schema, notes


def _first(tables: Sequence[Table], name: str) -> Column:
    """Return a column's first rows, in the first table that has it."""
    return next(table for table in tables if name in table).sample[name]


def _starts_with_many_numbers(start: Column) -> bool:
    """The rest cannot make such a column anything else, and it takes longest to go through."""
    return len(start.cells) > _MANY_NUMBERS and kinds.kind_of([start]) == "number"


def _unit(column: Column) -> str:
    """Only a known unit is stated, since any other word might be anything."""
    try:
        unit = quantities.numbers(column).unit
    except DataError:  # checking reports it
        return ""
    return unit if cells.is_unit(unit) and unit != "%" else ""
