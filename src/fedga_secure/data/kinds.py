"""Whether a column holds numbers, dates or categories."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from fedga_secure.data import cells, people
from fedga_secure.data.table import Column

Kind = Literal["empty", "number", "date", "category"]
_SAMPLE = 1000
_USUAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?").fullmatch
_CODE_NAME = re.compile(r"(.* )?(id|code|zip|zipcode|postcode|icd ?\d*|cpt|drg|snomed)")
_DIAGNOSIS_NAME = re.compile(r"((primary|principal|secondary|main) )?(diagnosis|diag|dx) ?\d*")
_ICD_9 = re.compile(r"\d{2,5}(\.\d\d?)?").fullmatch
_LEADING_ZERO = re.compile(r"0\d{2,}|0\d+\.\d+")
_LETTERED_CODE = re.compile(r"[a-z]{1,3}-?\d[\w.]*|\d+[a-d]|\d+[a-z]\d\w*")
_LIST = re.compile(r"[1-9]\d?(, ?[1-9]\d?)+")


def kind_of(parts: Sequence[Column]) -> Kind:
    """A few stray cells do not make a column of numbers a category: reading it reports them."""
    usual: Counter[cells.Cell] = Counter()
    odd: Counter[cells.Cell] = Counter()
    for part in parts:
        counts = dict(zip(part.cells, part.counts.tolist(), strict=True))
        strange = [cell for cell in counts if isinstance(cell, str) and not _USUAL(cell)]
        odd.update({cell: counts.pop(cell) for cell in strange})
        usual.update(counts)
    step = len(odd) // _SAMPLE + 1
    sample: Counter[str] = Counter()
    for cell in list(odd)[::step]:
        if not cells.is_blank(cell):
            sample[cells.fold(cell)] += odd[cell] * step
    rows = usual.total() + sample.total()
    if not rows:
        return "empty"
    if sum(count for text, count in sample.items() if cells.looks_like_date(text)) > rows / 2:
        return "date"
    if len(usual) > 1 and all(map(cells.looks_like_date, usual)):  # as in 20200601
        return "date"
    if _are_codes(parts[0].name, usual, sample) or _are_lists(parts[0], usual, sample):
        return "category"
    amounts = {text: found for text in sample if (found := cells.any_amount(text))}
    if not usual and {text[0] for text in sample} == {"<", ">"}:  # as in "<50" and ">50"
        return "category"
    # Any word is a unit if all cells end in it, as in "3 tablets". Reading refuses a mix.
    units = {each.unit for each in amounts.values()}
    in_words = len(amounts) > 20 and all(" " in text for text in amounts)
    shared = not usual and (len(units) == 1 < len(amounts) or in_words)
    numeric = [text for text in amounts if shared or cells.is_number(text)]
    share = (usual.total() + sum(sample[text] for text in numeric)) / rows
    return "number" if share >= (0.5 if len(usual) + len(numeric) > 20 else 0.9) else "category"


def _are_codes(name: str, usual: Counter[cells.Cell], odd: Counter[str]) -> bool:
    """Digits that name something rather than measure it."""
    if len(usual) + len(odd) > 2 and _CODE_NAME.fullmatch(people.words(name)):
        return True
    if _DIAGNOSIS_NAME.fullmatch(people.words(name)) and all(map(_ICD_9, map(cells.text, usual))):
        return True
    if any(map(_LEADING_ZERO.fullmatch, odd)):
        return True
    lettered = [
        text for text in odd if _LETTERED_CODE.fullmatch(text) and not cells.is_number(text)
    ]
    if sum(odd[text] for text in lettered) > 1:
        return True
    has_answers = len(usual) <= 4 and any(cells.truth(text) is not None for text in odd)
    return has_answers and cells.are_answers({*map(cells.key, [*usual, *odd])})


def _are_lists(column: Column, usual: Counter[cells.Cell], odd: Counter[str]) -> bool:
    """Ticked answers, as in "1,3". Real decimals soon show a "0,4", "2,2" or "41,3"."""
    lists = [list(map(int, text.split(","))) for text in odd if _LIST.fullmatch(text)]
    if not lists or len(lists) < len(odd) or column.table.spelling.decimal == ",":
        return False
    if any(len(each) > 2 for each in lists):
        return True
    halves = all(each[1] in (5, 25) for each in lists)
    ticked = all(each[0] != each[1] and max(each) <= 30 for each in lists)
    if not ticked or halves:
        return False
    if column.table.separator == ",":  # where decimals seldom have commas
        return True
    ordered = all(each[0] < each[1] for each in lists)
    chosen = {cells.key(cell) for cell in usual}
    alone = all(str(answer) in chosen for each in lists for answer in each)
    return bool(usual) and (ordered or alone)
