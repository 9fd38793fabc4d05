"""Working out what a table's columns are."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fedga_secure.config.data import Data, Schema
from fedga_secure.data import cells, labels, quantities
from fedga_secure.data.kinds import kind_of
from fedga_secure.data.people import FEW, People
from fedga_secure.data.table import Column, Table
from fedga_secure.errors import DataError

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20  # a target with more distinct numbers is a quantity
_ALL_CLEAR = re.compile(
    r"(no|not|non|without)([\W_].*)?|n|f|false|neg(ative)?|absent|none|benign|healthy|well|normal"
    r"|control|alive|living|surviv(ed|or)|good|ok|ham|legit(imate)?|stayed|retained|low|<.*"
)
_FINDING = re.compile(
    r"yes|true|pos(itive)?|present|malignant|ill|sick|diseased?|abnormal|case|dead|died|death"
    r"|deceased|bad|fail(ed|ure)?|spam|fraud|churn(ed)?|default(ed)?|high"
)
Source = tuple[Table, People]
Parts = Sequence[tuple[Column, People]]


def complete(schema: Schema, sources: Sequence[Source], data: Data) -> tuple[Schema, list[str]]:
    """Fill in what the config leaves open, with a note for each column that is left out."""
    assert data.target
    tables = [table for table, _ in sources]
    for name in [data.target, *data.recode, *(() if schema.features else data.ignore)]:
        if not any(table.called(name) for table in tables):
            raise tables[0].lacks(name)
    if not (target := _gather(sources, data.target)):
        raise tables[0].lacks(data.target)
    if data.event:
        schema = schema.changed(task="survival")
    elif schema.classes:
        schema = schema.changed(task="classification")
    elif schema.task != "regression":
        schema = _with_target(schema, target)
    return (schema, []) if schema.features else _with_features(schema, sources, data)


def _gather(sources: Sequence[Source], name: str) -> Parts:
    return [(table[name], persons) for table, persons in sources if name in table]


def _with_target(schema: Schema, parts: Parts) -> Schema:
    columns = [column for column, _ in parts]
    if not schema.task:
        _refuse_missing_codes(columns)
        if _is_quantity(columns):
            return schema.changed(task="regression")
    classes, column = labels.classes(parts), columns[0]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(
            f"{column.table.path}, column {column.name!r}: a target needs 2 to {MAX_CLASSES} "
            f"classes, and this has {len(classes)}. A class that is absent here, or held by under "
            f"{FEW} people, counts only if [columns] lists it"
        )
    words = [name for name in classes if not cells.is_number(name)]
    if len(words) == 1 < len(classes) - 1 and not schema.task and words[0].isalpha():
        column = next(each for each in columns if cells.key(words[0]) in each.values)
        raise column.complain(
            column.keys.index(cells.key(words[0])),
            "stands among numbered classes; declare it with --missing or --recode, "
            "or list the classes in [columns]",
        )
    return schema.changed(task="classification", classes=classes)


def _refuse_missing_codes(columns: list[Column]) -> None:
    """A wrong input is tamed in training, but a wrong outcome is learnt."""
    for column in columns:
        plain = [float(key) if cells.PLAIN["."](key) else np.nan for key in column.keys]
        for code in quantities.missing_codes(np.array(plain)):
            raise column.complain(
                plain.index(code),
                "looks like a code for a missing outcome; declare it with --missing or --recode, "
                "or if it is real, state the task in [columns]",
            )


def _is_quantity(columns: list[Column]) -> bool:
    if kind_of(columns) != "number":
        return False
    keys = {key for column in columns for key in column.values if not cells.is_blank(key)}
    if len(keys) > MAX_NUMERIC_CLASSES:
        return True
    values = [found.value for found in map(cells.any_amount, keys) if found]
    return len(values) > 2 and not all(map(float.is_integer, values))


def with_positive(schema: Schema, chosen: str | None) -> Schema:
    """The default follows from the two names alone, so that every site arrives at the same."""
    chosen = chosen or schema.positive
    if len(schema.classes) != 2:
        if chosen:
            raise DataError(f"positive is {chosen!r}, but the target does not have two classes")
        return schema
    if not chosen:
        return schema.changed(positive=max(schema.classes, key=_alarm))
    wanted = cells.key(chosen)
    for same in (str, cells.truth):
        for name in schema.classes:
            if same(wanted) is not None and same(cells.key(name)) == same(wanted):
                return schema.changed(positive=name)
    raise DataError(f"positive is {chosen!r}, but the classes are {list(schema.classes)}")


def _alarm(name: str) -> tuple[bool, bool, float, str]:
    key = cells.key(name)
    number = float(key) if cells.PLAIN["."](key) else 0
    return not _ALL_CLEAR.fullmatch(key), bool(_FINDING.fullmatch(key)), number, key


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
