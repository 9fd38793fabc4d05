"""What a target is: its task, its classes, and which of two is the positive one.

A wrong input is tamed in training, but a wrong outcome is learnt. So a doubtful one is refused.
"""

import re
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from fedga_secure.config.data import Schema
from fedga_secure.data import cells, labels, quantities
from fedga_secure.data.kinds import kind_of
from fedga_secure.data.people import FEW
from fedga_secure.data.table import Column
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
_IN_BETWEEN = re.compile(r"maybe|possibly|probably|partly|partial(ly)?|sometimes|borderline")
_FEW_CLASSES = 6  # among more, one name may well begin another


def with_task(schema: Schema, parts: labels.Parts) -> Schema:
    columns = [column for column, _ in parts]
    if not schema.task:
        for column in columns:
            plain = [float(key) if cells.PLAIN["."](key) else np.nan for key in column.keys]
            for code in quantities.missing_codes(np.array(plain)):
                _refuse(columns, cells.key(code), "looks like a code for a missing outcome")
        if _is_quantity(columns):
            return schema.changed(task="regression")
    classes, column = labels.classes(parts), columns[0]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(
            f"{column.table.path}, column {column.name!r}: a target needs 2 to {MAX_CLASSES} "
            f"classes, and this has {len(classes)}. A class that is absent here, or held by under "
            f"{FEW} people, counts only if [columns] lists it"
        )
    if not schema.task and len(classes) > 2:
        for key, doubt, meaning in _doubts(list(map(cells.key, classes))):
            _refuse(columns, key, doubt, meaning)
    return schema.changed(task="classification", classes=classes)


def _doubts(keys: list[str]) -> Iterator[tuple[str, str, str]]:
    """Classes that may be another in other words, or none at all; each with its likely meaning."""
    if len(keys) <= _FEW_CLASSES:
        signs = {"+": "pos", "-": "neg"}
        words = {key: signs.get(key, re.sub(r"^\d+ ?[-=:.,)] ?(?=\D)", "", key)) for key in keys}
        for short, long in permutations(keys, 2):
            start, word = words[short], words[long]
            is_cut = word.isalpha() and len(word) > 3 and word.startswith(start)
            if start and (is_cut or start == word):
                yield short, f"may be the class {long!r} in other words", long
    if sum(map(cells.is_number, keys)) > 1:
        strays, usual = [key for key in keys if not re.search(r"\d", key)], "numbered classes"
    elif {True, False} <= set(map(cells.truth, keys)):
        strays, usual = [key for key in keys if cells.truth(key) is None], "yes and no"
    else:
        return
    if len(strays) <= 3:
        for key in strays:
            if not _IN_BETWEEN.fullmatch(key):
                yield key, f"stands among {usual}", ""


def _refuse(columns: list[Column], key: str, doubt: str, meaning: str = "") -> None:
    """Unless the user has named the value in a recoding, and so vouches for it."""
    for column in columns:
        vouched = map(cells.key, column.table.changes(column.name).values())
        if key in column.keys and key not in vouched:
            rule = f"--recode '{column.name}:{key}="
            fix = f"{rule}{meaning}'" + ("" if meaning else " if it means missing")
            raise column.complain(
                column.keys.index(key), f"{doubt}; say {fix}, or {rule}{key}' to keep it as it is"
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
