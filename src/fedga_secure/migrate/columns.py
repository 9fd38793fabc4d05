"""The columns that version 1 worked out from a table. Its checkpoints do not store them, and
their models fit no others."""

import re
from collections import Counter

from fedga_secure.config.data import Schema
from fedga_secure.config.file import Config
from fedga_secure.data import arrays, cells
from fedga_secure.data.readers import read_table

_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|mrn)|id[\W_].*|unnamed: \d+|__index_level_\d+__)|.*[a-z](ID|Id)"
)
_NO_NUMBER = {"none", "-", "\u2013", "\u2014"}


def with_old_columns(config: Config) -> Config:
    """Return the config with the `[columns]` that the earlier release guessed for its files."""
    data, schema = config.data, config.columns
    paths = [config.locate(path) for path in ([data.path] if data.path else data.sites.values())]
    if not paths or not data.target or arrays.holds_arrays(paths[0]):
        return config
    tables = [read_table(path, [data.target], data) for path in paths]

    def gather(name: str) -> list[str]:
        found = (table.as_written(name) for table in tables if name in table)
        return [cells.text(column.cells[at]) for column in found for at in column.at]

    if not schema.classes and schema.task != "regression":
        target = gather(data.target)
        if schema.task or not _is_quantity(target):
            schema = schema.changed(classes=_distinct(target))
        else:
            schema = schema.changed(task="regression")
    if not schema.features:
        special = [data.target, data.site_column, data.group_column, *data.ignore]
        names = {cells.fold(name): name for table in reversed(tables) for name in table.names}
        for key in sorted(names.keys() - {cells.fold(name) for name in special if name}):
            schema = _with_feature(schema, names[key], gather(names[key]))
    return config.changed(columns=schema)


def _with_feature(schema: Schema, name: str, column: list[str]) -> Schema:
    sample = _sample(column)
    if not sample or _IDENTIFIER.fullmatch(name) or _counts_rows(column):
        return schema
    if _is_numeric(sample):
        return schema.changed(numbers=(*schema.numbers, name))
    if sum(map(cells.looks_like_date, sample)) > len(sample) / 2:
        return schema.changed(dates=(*schema.dates, name))
    if len(values := _distinct(column)) > min(100, max(10, len(column) / 2)):
        return schema
    return schema.changed(categories=schema.categories | {name: values})


def _sample(column: list[str]) -> list[str]:
    filled = list(filter(None, column))
    keys = {text: cells.key(text) for text in filled[:: len(filled) // 500 + 1]}
    blank = {text for text, key in keys.items() if cells.is_missing(key) or key in _NO_NUMBER}
    return [text for text in filled[:: len(filled) // 500 + 1] if text not in blank]


def _number(text: str) -> float | None:
    found = None if cells.is_blank(text) else cells.any_amount(text)
    return found.value if found and not found.at_limit and found.unit in "%$€£" else None


def _is_numeric(sample: list[str]) -> bool:
    numeric = [text for text in sample if _number(text) is not None]
    return len(numeric) >= len(sample) * (0.5 if len(set(numeric)) > 20 else 0.9)


def _is_quantity(column: list[str]) -> bool:
    values = [value for text in _distinct(column) if (value := _number(text)) is not None]
    most = 20 if all(map(float.is_integer, values)) else 2
    return _is_numeric(_sample(column)) and len(values) > most


def _counts_rows(column: list[str]) -> bool:
    if len(column) < 20 or not all(text.strip().isdecimal() for text in column):
        return False
    values = set(map(float, column))
    return len(values) == len(column) and max(values) - min(values) < 1.2 * len(column)


def _distinct(column: list[str]) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for text, _ in Counter(column).most_common():
        if not cells.is_missing(key := cells.key(text)):
            spellings.setdefault(key, text.strip())
    order = sorted(spellings, key=lambda k: (float(k) if re.fullmatch(r"-?\d+", k) else 0.0, k))
    return tuple(spellings[key] for key in order)
