"""What a private run asks of its data, so that one person's rows change nobody else's.

Whatever the ordinary reading would guess from all the rows must be stated, wherever the guess could
turn on one person. A refusal stays on this machine.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedga_secure.arrays import Labels
from fedga_secure.config.data import Data, Schema
from fedga_secure.config.file import Config
from fedga_secure.data import cells
from fedga_secure.data.guessing.schema import Source, large_classes, private_class_size
from fedga_secure.data.rows import Rows
from fedga_secure.data.table import Table
from fedga_secure.errors import ConfigError, DataError


def check_split(data: Data) -> None:
    """Refuse a split that goes by the labels."""
    if data.split != "iid":
        raise ConfigError(
            "under privacy, a split by label would give the labels away; "
            "give each site its file, or name a site_column"
        )


def without_guesses(source: Source, data: Data) -> Source:
    """Refuse a table whose decimal mark or people were guessed, and fix that mark."""
    table, identifiers = source
    if table.decimal_mark != "." and not data.decimal:
        raise DataError(f"{table.path}: under privacy, state its decimal mark with --decimal")
    guess = identifiers.group or identifiers.suspect
    if data.group_column is None and guess:
        raise DataError(
            f"{table.path}: {guess!r} repeats, so a person may have several rows. Name the column "
            "that says whose each row is with --group-column, or give '' to protect single rows"
        )
    spelling = table.spelling.changed(decimal=data.decimal or ".")
    return Source(replace(table, spelling=spelling), identifiers)


def head_counts(table: Table, site: str, data: Data) -> Counter[str]:
    """Count a table's people before any row is left out for its outcome, by their site's key.

    They are all of one `site`, unless the table is to be split by its site column.
    """
    whose = _whose(table, data).tolist()
    sites = [cells.key(site)] * len(table)
    if data.site_column and not data.sites:
        column = table.as_written(data.site_column)
        sites = column.by_row(column.keys).tolist()
    pairs = set(zip(whose, sites, strict=True))
    if len(pairs) > len(set(whose)):
        raise DataError(
            f"{table.path}: some people have rows at several sites, each of which would spend "
            "the whole budget on them; give each person one site"
        )
    return Counter(key for _, key in pairs)


def check_classes(config: Config, schema: Schema, files: Sequence[Rows]) -> None:
    """Refuse classes that were found in the data, if one of them rests on few people."""
    if config.columns.classes or not schema.classes:
        return
    people = private_class_size(config.min_people)
    if large_classes(schema, Rows.joined(files), people) != schema.classes:
        raise DataError(
            f"a class has under {people} people, and finding it would tell of them. "
            "List the classes that there could be, as `classes` under [columns] in a config"
        )


def notes(stated: Schema) -> Iterator[str]:
    """Tell the user what counts as public, given the columns that the config states."""
    if not (stated.features or stated.shape):
        yield "The columns' names and kinds, as read, count as public."
    if stated.categories:
        yield (
            "The listed categories count as public. If `fedga init` found them in people's rows, "
            "run it again with --epsilon, which lists none."
        )


def _whose(table: Table, data: Data) -> Labels:
    """Number each row's person."""
    if not data.group_column:
        return np.arange(len(table))
    column = table.as_written(data.group_column)
    if "" in column.keys:
        problem = "is empty, and privacy must know whose each row is"
        raise column.error(column.keys.index(""), problem)
    return column.ranks
