"""Reading and dividing data files, such that one person's rows change nobody else's.

What the usual reading would guess from all the rows must be stated, wherever a guess could turn on
one person. A refusal stays on this machine.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedga_secure.arrays import Labels
from fedga_secure.config.file import Config
from fedga_secure.data import arrays, cells, people, sources
from fedga_secure.data.readers import read_table
from fedga_secure.data.rows import Rows
from fedga_secure.data.sources import Loaded
from fedga_secure.data.table import Table
from fedga_secure.errors import ConfigError, DataError
from fedga_secure.privacy.people import Part, lots


def load(config: Config) -> Loaded:
    """In place of `sources.load`."""
    data = config.data
    if data.split != "iid":
        raise ConfigError(
            "under privacy, a split by label would give the labels away; "
            "give each site its file, or name a site_column"
        )
    heads = _head_counts(config)
    stated = data.changed(
        test_fraction=0, decimal=data.decimal or ".", group_column=data.group_column or ""
    )
    loaded = sources.load(config.changed(data=stated))
    _check_classes(config, loaded)

    sites, sizes = loaded.sites, dict[str, int]()
    if data.sites or data.site_column:
        sizes = {name: heads[cells.key(name)] or rows.people for name, rows in sites.items()}
    else:
        sites, sizes = _share_out(config, Rows.joined([*sites.values()]), heads.total())

    fraction = 0 if loaded.test else data.test_fraction
    kept, tests = dict[str, Rows](), dict(loaded.tests)
    for name, rows in sites.items():
        is_test = lots(rows, f"test {config.seed}") < fraction
        tested = round(fraction * sizes[name])
        kept[name] = _part(rows, ~is_test, sizes[name] - tested)
        if kept[name].people < 2:
            raise DataError(f"{name} has too few people to train on; use fewer participants")
        if fraction:
            tests[name] = _part(rows, is_test, tested)
    test = Rows.joined([*tests.values()]) if fraction else loaded.test
    notes = [*loaded.notes, *_notes(config)]
    return replace(loaded, sites=kept, tests=tests, test=test, notes=notes)


def _head_counts(config: Config) -> Counter[str]:
    """By the key of the site's name, and before any row is left out for its outcome."""
    data, heads = config.data, Counter[str]()
    for name, given in ({"": data.path} if data.path else data.sites).items():
        if arrays.holds_arrays(path := config.locate(given)):
            heads[cells.key(name)] = len(arrays.read_arrays(path, data.target)[0].x)
        elif data.target:
            table = read_table(path, [data.target, data.event, *config.columns.features], data)
            if table.decimal_mark != "." and not data.decimal:
                raise DataError(f"{path}: under privacy, state its decimal mark with --decimal")
            whose, places = _whose(table, config), [cells.key(name)] * len(table)
            if data.site_column and not data.sites:
                column = table.as_written(data.site_column)
                places = column.by_row(column.keys).tolist()
            pairs = set(zip(whose.tolist(), places, strict=True))
            if len(pairs) > len(set(whose.tolist())):
                raise DataError(
                    f"{path}: some people have rows at several sites, each of which would spend "
                    "the whole budget on them; give each person one site"
                )
            heads.update(place for _, place in pairs)
    return heads


def _whose(table: Table, config: Config) -> Labels:
    """A number for each row's person."""
    if name := config.data.group_column:
        column = table.as_written(name)
        if "" in column.keys:
            problem = "is empty, and privacy must know whose each row is"
            raise column.complain(column.keys.index(""), problem)
        return column.ranks
    found = people.find(table, config.data, config.columns.features)
    if name is None and (guess := found.group or found.suspect):
        raise DataError(
            f"{table.path}: {guess!r} repeats, so a person may have several rows. Name the column "
            "that says whose each row is with --group-column, or give '' to protect single rows"
        )
    return np.arange(len(table))


def _check_classes(config: Config, loaded: Loaded) -> None:
    if config.columns.classes or not loaded.schema.classes:
        return
    rows = Rows.joined([*loaded.sites.values()])
    if sources.sure_classes(loaded.schema, rows) != loaded.schema.classes:
        raise DataError(
            f"a class has under {sources.SURE_CLASS} people, and finding it would tell of "
            "them. List the classes that there could be, as `classes` under [columns] in a config"
        )


def _share_out(config: Config, rows: Rows, heads: int) -> tuple[dict[str, Rows], dict[str, int]]:
    """Each site's rows, and its even share of the head count."""
    heads = heads or rows.people
    fitting = min(sources.DEFAULT_PARTICIPANTS, heads // sources.ROWS_PER_PARTICIPANT)
    names = sources.site_names(config.participants or max(config.fewest, fitting))
    owners = (lots(rows, f"site {config.seed}") * len(names)).astype(int)
    sites = {name: rows.take(np.flatnonzero(owners == at)) for at, name in enumerate(names)}
    return sites, {name: len(range(at, heads, len(names))) for at, name in enumerate(names)}


def _part(rows: Rows, chosen: Labels, expected: int) -> Part:
    return Part(**vars(rows.take(np.flatnonzero(chosen))), expected=expected)


def _notes(config: Config) -> Iterator[str]:
    if not (config.columns.features or config.columns.shape):
        yield "The columns' names and kinds, as read, count as public."
    if config.columns.categories:
        yield (
            "The listed categories count as public. If `fedga init` found them in people's rows, "
            "run it again with --epsilon, which lists none."
        )
