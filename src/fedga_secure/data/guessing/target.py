"""What a target is: its task, its classes, and which of two is the positive one."""

import re

from fedga_secure.config.data import Schema
from fedga_secure.data import cells
from fedga_secure.data.guessing import doubts, listing
from fedga_secure.data.guessing.kinds import kind_of
from fedga_secure.data.table import Column
from fedga_secure.errors import DataError

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20  # a target with more different numbers is a quantity
_ALL_CLEAR = re.compile(
    r"(no|not|non|without)([\W_].*)?|n|f|false|neg(ative)?|absent|none|benign|healthy|well|normal"
    r"|control|alive|living|surviv(ed|or)|good|ok|ham|legit(imate)?|stayed|retained|low|<.*"
)
_FINDING = re.compile(
    r"yes|true|pos(itive)?|present|malignant|ill|sick|diseased?|abnormal|case|dead|died|death"
    r"|deceased|bad|fail(ed|ure)?|spam|fraud|churn(ed)?|default(ed)?|high"
)


def with_task(schema: Schema, parts: listing.Parts, min_people: int) -> Schema:
    """Return the schema with the task and the classes that this target column suggests."""
    columns = [column for column, _ in parts]
    if not schema.task:
        doubts.refuse_missing_codes(columns)
        if _is_quantity(columns):
            return schema.changed(task="regression")
    classes = listing.classes(parts, min_people)
    if not 2 <= len(classes) <= MAX_CLASSES:
        column = columns[0]
        message = (
            f"{column.table.path}, column {column.name!r}: a target needs 2 to {MAX_CLASSES} "
            f"classes, and this has {len(classes)}. A class that is absent here, or held by under "
            f"{min_people} people, counts only if [columns] lists it"
        )
        if len(classes) == 1 and "" in column.keys:
            message += f". If an empty cell is a class, name it: --recode '{column.name}:=no'"
        raise DataError(message)
    if not schema.task:
        doubts.refuse_stray_classes(columns, classes)
    return schema.changed(task="classification", classes=classes)


def _is_quantity(columns: list[Column]) -> bool:
    if kind_of(columns) != "number":
        return False
    keys = {key for column in columns for key in column.without_labels().values}
    keys = {key for key in keys if not cells.is_blank(key)}
    if len(keys) > MAX_NUMERIC_CLASSES:
        return True
    values = [found.value for found in map(cells.any_amount, keys) if found]
    return len(values) > 2 and not all(map(float.is_integer, values))


def with_positive(schema: Schema, chosen: str | None) -> Schema:
    """Return the schema with its positive class: the `chosen` one, its own, or else a default.

    The default follows from the two names alone, so that every site arrives at the same.
    """
    chosen = chosen or schema.positive
    if len(schema.classes) != 2:
        if chosen:
            raise DataError(f"positive is {chosen!r}, but the target does not have two classes")
        return schema
    if not chosen:
        return schema.changed(positive=max(schema.classes, key=_how_alarming))
    by_key = {cells.key(name): name for name in schema.classes}
    by_truth = {cells.truth(key): name for key, name in by_key.items()}
    by_truth.pop(None, None)
    wanted = cells.key(chosen)
    positive = by_key.get(wanted) or by_truth.get(cells.truth(wanted))
    if positive is None:
        raise DataError(f"positive is {chosen!r}, but the classes are {list(schema.classes)}")
    return schema.changed(positive=positive)


def _how_alarming(name: str) -> tuple[bool, bool, float, str]:
    key = cells.key(name)
    number = float(key) if cells.PLAIN["."](key) else 0
    return not _ALL_CLEAR.fullmatch(key), bool(_FINDING.fullmatch(key)), number, key
