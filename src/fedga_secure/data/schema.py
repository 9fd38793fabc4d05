"""Working out what a table's columns are."""

import re
from collections import Counter
from collections.abc import Sequence

from fedga_secure.config.data import Data, Schema
from fedga_secure.data import cells
from fedga_secure.data.table import Table
from fedga_secure.errors import DataError

MAX_CATEGORIES = 100
MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20  # a target with more distinct numbers is a quantity
_SAMPLE = 500
_ALL_CLEAR = re.compile(
    r"(no|not|non|without)([\W_].*)?|n|f|false|neg(ative)?|absent|none|benign|healthy|well|normal"
    r"|control|alive|living|surviv(ed|or)|good|ok|ham|legit(imate)?|stayed|retained|low|<.*"
)
_FINDING = re.compile(
    r"yes|true|pos(itive)?|present|malignant|ill|sick|diseased?|abnormal|case|dead|died|death"
    r"|deceased|bad|fail(ed|ure)?|spam|fraud|churn(ed)?|default(ed)?|high"
)
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|mrn)|id[\W_].*|unnamed: \d+|__index_level_\d+__)|.*[a-z](ID|Id)"
)


def complete(schema: Schema, tables: Sequence[Table], data: Data) -> tuple[Schema, list[str]]:
    """Fill in what the config leaves open, with a note for each column that is left out."""
    if not data.target:
        raise DataError("name the column to predict, with --target or data.target")
    if not any(data.target in table for table in tables):
        tables[0].text(data.target)
    targets = _gather(tables, data.target)
    task = ("survival" if data.event else schema.task) or (
        "regression" if not schema.classes and _is_quantity(targets) else "classification"
    )
    if task == "classification" and not schema.classes:
        schema = schema.changed(classes=_distinct(targets))
        if not 2 <= len(schema.classes) <= MAX_CLASSES:
            raise DataError(
                f"{tables[0].path}, column {data.target!r}: {len(schema.classes)} different "
                f"values, where a target needs 2 to {MAX_CLASSES} classes"
            )
    schema = schema.changed(task=task)
    return (schema, []) if schema.features else _with_features(schema, tables, data)


def with_positive(schema: Schema, chosen: str | None) -> Schema:
    """The default follows from the two names alone, so that every site arrives at the same."""
    chosen = chosen or schema.positive
    if len(schema.classes) != 2:
        if chosen:
            raise DataError(f"positive is {chosen!r}, but the target does not have two classes")
        return schema
    if not chosen:
        return schema.changed(positive=max(schema.classes, key=_alarm))
    for name in schema.classes:
        if cells.label(name) == cells.label(chosen):
            return schema.changed(positive=name)
    raise DataError(f"positive is {chosen!r}, but the classes are {list(schema.classes)}")


def _alarm(name: str) -> tuple[bool, bool, float, str]:
    key = cells.fold(name)
    return not _ALL_CLEAR.fullmatch(key), bool(_FINDING.fullmatch(key)), _as_number(key) or 0, key


def _with_features(schema: Schema, tables: Sequence[Table], data: Data) -> tuple[Schema, list[str]]:
    for name in data.ignore:
        if not any(name in table for table in tables):
            tables[0].text(name)
    special = [data.target, data.event, data.site_column, data.group_column, *data.ignore]
    names = {cells.fold(name): name for table in reversed(tables) for name in table.names}
    numbers, dates, categories, notes = [], [], {}, []
    # Sorted, so that the order of a file's columns makes no difference.
    for key in sorted(names.keys() - {cells.fold(name) for name in special if name}):
        name = names[key]
        column = _gather(tables, name)
        sample = _sample(column)
        left_out = None
        if not sample:
            left_out = "it is empty"
        elif _IDENTIFIER.fullmatch(name) or _counts_rows(column):
            left_out = "it looks like an identifier"
        elif _is_numeric(sample):
            numbers.append(name)
        elif sum(map(cells.looks_like_date, sample)) > len(sample) / 2:
            dates.append(name)
        elif len(values := _distinct(column)) > min(MAX_CATEGORIES, max(10, len(column) / 2)):
            left_out = f"it holds {len(values)} different texts"
        else:
            categories[name] = values
        if left_out:
            notes.append(f"Column {name!r} is left out: {left_out}.")
    schema = schema.changed(numbers=numbers, dates=dates, categories=categories)
    if not schema.features:
        raise DataError(" ".join([f"{tables[0].path} has no column to learn from.", *notes]))
    return schema, notes


def _gather(tables: Sequence[Table], name: str) -> list[str]:
    return [text for table in tables if name in table for text in table.text(name)]


def _sample(column: list[str]) -> list[str]:
    """Cells that are not blank, from all over the column."""
    filled = list(filter(None, column))
    return [text for text in filled[:: len(filled) // _SAMPLE + 1] if not cells.is_blank(text)]


def _as_number(text: str) -> float | None:
    value = cells.number(text, ".")
    return cells.number(text, ",") if value is None else value


def _is_numeric(sample: list[str]) -> bool:
    """A few stray cells do not make a column of numbers a category: they are reported."""
    numeric = [text for text in sample if _as_number(text) is not None]
    return len(numeric) >= len(sample) * (0.5 if len(set(numeric)) > 20 else 0.9)


def _is_quantity(column: list[str]) -> bool:
    if not _is_numeric(_sample(column)):
        return False
    values = [_as_number(text) or 0.0 for text in _distinct(column) if not cells.is_blank(text)]
    return len(values) > (MAX_NUMERIC_CLASSES if all(map(float.is_integer, values)) else 2)


def _counts_rows(column: list[str]) -> bool:
    """A running number gives the label away when the rows are sorted by class."""
    if len(column) < 20 or not all(map(str.isdecimal, map(str.strip, column))):
        return False
    values = set(map(float, column))
    return len(values) == len(column) and max(values) - min(values) < 1.2 * len(column)


def _distinct(column: list[str]) -> tuple[str, ...]:
    """Each label once, in its most common spelling; numbers in numeric order."""
    spellings: dict[str, str] = {}
    for text, _ in Counter(column).most_common():
        if (key := cells.label(text)) is not None:
            spellings.setdefault(key, text.strip())

    def order(key: str) -> tuple[float, str]:
        return float(key) if re.fullmatch(r"-?\d+", key) else 0.0, key

    return tuple(spellings[key] for key in sorted(spellings, key=order))
