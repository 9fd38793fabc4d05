"""Whether a column holds numbers, dates or categories."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from fedga_secure.data import cells
from fedga_secure.data.cells import Cell
from fedga_secure.data.guessing import names
from fedga_secure.data.table import Column

Kind = Literal["empty", "number", "date", "category"]
_SAMPLE = 1000  # different texts
_BARE_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_ICD_9 = re.compile(r"\d{2,5}(\.\d\d?)?")
_LEADING_ZERO = re.compile(r"0\d{2,}|0\d+\.\d+")
_LETTERED_CODE = re.compile(r"[a-z]{1,3}-?\d[\w.]*|\d+[a-d]|\d+[a-z]\d\w*")
_LIST = re.compile(r"[1-9]\d?(, ?[1-9]\d?)+")


def kind_of(parts: Sequence[Column]) -> Kind:
    """Guess the kind of one column, given as it is at each site.

    A few stray cells do not make a column of numbers a category. Checking reports them.
    """
    if _are_labelled(parts):
        return "category"
    bare, texts = _count([part.without_labels() for part in parts])
    if not bare and not texts:
        return "empty"
    if _are_dates(bare, texts):
        return "date"
    if _are_codes(parts[0].name, bare, texts) or _are_lists(parts[0], bare, texts):
        return "category"
    return "number" if _are_numbers(bare, texts) else "category"


def is_free_text(parts: Sequence[Column]) -> bool:
    """Tell whether nearly every row has a text of its own."""
    values = sum((column.values for column in parts), Counter[str]())
    is_prose = sum(" " in key for key in values) > len(values) / 2
    share = 0.5 if is_prose else 0.8
    return len(values) > max(10, share * values.total())


def _count(parts: Sequence[Column]) -> tuple[Counter[Cell], Counter[str]]:
    """Count the rows of each bare number, and of a sample of the other texts, folded."""
    bare: Counter[Cell] = Counter()
    others: Counter[str] = Counter()
    for part in parts:
        for cell, rows in zip(part.cells, part.counts.tolist(), strict=True):
            if isinstance(cell, str) and not _BARE_NUMBER.fullmatch(cell):
                others[cell] += rows
            else:
                bare[cell] += rows
    step = len(others) // _SAMPLE + 1
    texts: Counter[str] = Counter()
    for cell in list(others)[::step]:
        if not cells.is_blank(cell):
            texts[cells.fold(cell)] += others[cell] * step
    return bare, texts


def _are_labelled(parts: Sequence[Column]) -> bool:
    """A category has value labels for nearly all its rows. A quantity has some for its ends."""
    if not any(part.labelled for part in parts):
        return False
    labelled = filled = 0
    for part in parts:
        for place, rows in enumerate(part.counts.tolist()):
            if not cells.is_no_answer(part.keys[place]):
                filled += rows
                labelled += rows if place in part.labelled else 0
    return labelled > 0.9 * filled


def _are_dates(bare: Counter[Cell], texts: Counter[str]) -> bool:
    dates = sum(rows for text, rows in texts.items() if cells.looks_like_date(text))
    if dates:  # years alone are numbers, but beside dates they are dates
        dates += sum(rows for cell, rows in bare.items() if cells.is_year(cell))
    if dates > (bare.total() + texts.total()) / 2:
        return True
    compact = (cell for cell in bare if not cells.is_year(cell))  # as in 20200601
    has_several = len(bare) > 1 and any(map(cells.looks_like_date, bare))
    return has_several and all(map(cells.looks_like_date, compact))


def _are_numbers(bare: Counter[Cell], texts: Counter[str]) -> bool:
    if not bare and {text[0] for text in texts} == {"<", ">"}:  # as in "<50" and ">50"
        return False
    amounts = {text: found for text in texts if (found := cells.any_amount(text))}
    # Any word is a unit if all cells end in it, as in "3 tablets". Checking refuses a mix.
    have_one_unit = len(amounts) > 1 and len({each.unit for each in amounts.values()}) == 1
    all_end_in_words = len(amounts) > 20 and all(" " in text for text in amounts)
    any_word_is_a_unit = not bare and (have_one_unit or all_end_in_words)
    numeric = [text for text in amounts if any_word_is_a_unit or cells.is_number(text)]
    rows = bare.total() + sum(texts[text] for text in numeric)
    needed = 0.5 if len(bare) + len(numeric) > 20 else 0.9
    return rows / (bare.total() + texts.total()) >= needed


def _are_codes(name: str, bare: Counter[Cell], texts: Counter[str]) -> bool:
    """Tell digits that name something from those that measure it."""
    if len(bare) + len(texts) > 2 and names.says(name, names.CODE):
        return True
    if names.says(name, names.DIAGNOSIS) and all(_ICD_9.fullmatch(cells.text(c)) for c in bare):
        return True
    if any(map(_LEADING_ZERO.fullmatch, texts)):
        return True
    lettered = [text for text in texts if _LETTERED_CODE.fullmatch(text)]
    if sum(texts[text] for text in lettered if not cells.is_number(text)) > 1:
        return True
    has_answers = len(bare) <= 4 and any(cells.truth(text) is not None for text in texts)
    return has_answers and cells.are_answers({cells.key(cell) for cell in [*bare, *texts]})


def _are_lists(column: Column, bare: Counter[Cell], texts: Counter[str]) -> bool:
    """Tell ticked answers, as in "1,3", from decimals, which soon show a "0,4" or a "2,2"."""
    lists = [list(map(int, text.split(","))) for text in texts if _LIST.fullmatch(text)]
    if not lists or len(lists) < len(texts) or column.table.spelling.decimal == ",":
        return False
    if any(len(each) > 2 for each in lists):
        return True
    are_halves = all(second in (5, 25) for _, second in lists)
    could_be_ticked = all(first != second and max(first, second) <= 30 for first, second in lists)
    if are_halves or not could_be_ticked:
        return False
    if column.table.separator == ",":  # where decimals seldom have commas
        return True
    are_ordered = all(first < second for first, second in lists)
    single_answers = {cells.key(cell) for cell in bare}
    also_stand_alone = all(str(answer) in single_answers for each in lists for answer in each)
    return bool(bare) and (are_ordered or also_stand_alone)
