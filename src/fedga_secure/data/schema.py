"""Working out what a table's columns are."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from fedga_secure.config.data import Data, Schema
from fedga_secure.data import cells, labels, quantities, target
from fedga_secure.data.kinds import kind_of
from fedga_secure.data.labels import Parts
from fedga_secure.data.people import People
from fedga_secure.data.table import Column, Table
from fedga_secure.errors import DataError

_MANY_NUMBERS = 2000
Source = tuple[Table, People]


def complete(schema: Schema, sources: Sequence[Source], data: Data) -> tuple[Schema, list[str]]:
    """Fill in what the config leaves open, with a note for each column that is left out."""
    assert data.target
    tables = [table for table, _ in sources]
    for name in [data.target, *data.recode, *(() if schema.features else data.ignore)]:
        if not any(table.called(name) for table in tables):
            raise tables[0].lacks(name)
    if not (outcomes := _gather(sources, data.target)):
        raise tables[0].lacks(data.target)
    if data.event:
        schema = schema.changed(task="survival")
    elif schema.classes:
        schema = schema.changed(task="classification")
    elif schema.task != "regression":
        schema = target.with_task(schema, outcomes)
    return (schema, []) if schema.features else _with_features(schema, sources, data)


def _gather(sources: Sequence[Source], name: str) -> Parts:
    return [(table[name], persons) for table, persons in sources if name in table]


def _with_features(
    schema: Schema, sources: Sequence[Source], data: Data
) -> tuple[Schema, list[str]]:
    tables = [table for table, _ in sources]
    ignored = [each for name in data.ignore for table in tables for each in table.called(name)]
    special = [data.target, data.event, data.site_column, data.group_column, *ignored]
    names = {cells.fold(name): name for table in reversed(tables) for name in table.names}
    identifiers = {cells.fold(name) for _, persons in sources for name in persons.identifiers}
    groups = {cells.fold(persons.group) for _, persons in sources if persons.group}
    numbers, dates, listed, hashed, units, left_out = [], [], {}, {}, {}, {}
    # Sorted, so that the order of a file's columns makes no difference.
    for key in sorted(names.keys() - {cells.fold(name) for name in special if name}):
        name = names[key]
        if key in identifiers:
            left_out[name] = "it looks like an identifier"
            continue
        if first := _measurements(tables, name):
            numbers.append(name)
            units[name] = _unit(first)
            continue
        parts = _gather(sources, name)
        columns = [column for column, _ in parts]
        kind = kind_of(columns)
        if kind == "number":
            numbers.append(name)
            units[name] = _unit(columns[0])
        elif kind == "date":
            dates.append(name)
        elif kind == "empty":
            left_out[name] = "it is empty"
        elif key in groups:
            left_out[name] = "it looks like an identifier"
        elif _is_free_text(columns):
            left_out[name] = "nearly every row has a text of its own"
        else:
            listed[name], hashed[name] = labels.categories(parts)
    schema = schema.changed(
        numbers=numbers,
        dates=dates,
        categories={name: values for name, values in listed.items() if values},
        hashed={name: count for name, count in hashed.items() if count},
        units={name: unit for name, unit in units.items() if unit},
    )
    notes = [f"Column {name!r} is left out: {why}." for name, why in left_out.items()]
    if not schema.features:
        raise DataError(" ".join([f"{tables[0].path} has no column to learn from.", *notes]))
    return schema, notes


def _measurements(tables: Sequence[Table], name: str) -> Column | None:
    """A column's first rows, if they hold so many different numbers that the rest cannot make it
    anything else. Such columns take longest to go through."""
    first = next(table for table in tables if name in table).start[name]
    return first if len(first.cells) > _MANY_NUMBERS and kind_of([first]) == "number" else None


def _unit(column: Column) -> str:
    """Only a known unit is stated: any other word might be anything."""
    with suppress(DataError):  # reading the rows reports it
        unit = quantities.numbers(column.table.start[column.name]).unit
        return unit if cells.is_unit(unit) and unit != "%" else ""
    return ""


def _is_free_text(columns: list[Column]) -> bool:
    values = sum((column.values for column in columns), Counter[str]())
    is_prose = sum(" " in key for key in values) > len(values) / 2
    return len(values) > max(10, values.total() * (0.5 if is_prose else 0.8))
