"""What one cell means. A cell is text, or a float if its file says that it is one."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from dateutil import parser

from fedga_secure.config.data import fold_text

Cell = str | float
UNCALCULATED = "\0formula"  # stands for a spreadsheet formula that has no stored value
DASHES = {"-", "--", "\u2013", "\u2014", "\u2212"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "\\n", "?", "<na>", "nat"}
# Among categories these are answers like any other; they are no number, date or outcome.
_UNKNOWN = re.compile(
    r"unk(n|nown)?|missing|n\.a|n[./]?[dk]|don'?t know|no data|[-\u2013\u2014]+"
    r"|not (known|available|applicable|recorded|reported|done|measured|stated)"
)
_TRUTH = dict.fromkeys(["yes", "y", "true", "t", "1"], True)
_TRUTH |= dict.fromkeys(["no", "n", "false", "f", "0"], False)

PLAIN = {mark: re.compile(rf"-?[0-9]{{1,99}}(?:\{mark}[0-9]+)?").fullmatch for mark in ".,"}
NUMERAL = re.compile(r"[+-]?[0-9]*\.?[0-9]+(e[+-]?[0-9]+)?").fullmatch
_AMOUNT = {
    mark: re.compile(
        rf"(?P<limit>[<>]=?|=[<>]|[≤≥]|(?:less|greater|more) than)? ?(?P<digits>[+-]?(?=\{mark}?\d)"
        rf"(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d*)(?:\{mark}\d*)?(?:e[+-]?\d+)?)"
        r" ?(?P<unit>%|(?:°|/?[^\W\d_]|(?<= )10[\^*])[\w°/^.*]*(?: ?hg)?)?"
    )
    for mark, group in (".,", ",.")
}
CURRENCY = re.compile(r" ?([$€£¥₹]|\b(?:usd|eur|gbp|chf)\b) ?")
UNIT = re.compile(
    r"[kmμnp]?g|mcg|lb|oz|kilo|pound|[kcmμ]?m[23]?|in|inch(es)?|ft|[dcmμf]?l|cc|°[cf]?|%"
    r"|mm ?hg|kpa|bpm|[mμ]?mol|i?u|k?cal|m?s|sec(ond)?|min(ute)?|h|hr|hour|day|wk|week|mo|month"
    r"|yr|year|(kilo|centi|milli)?(gram|met(er|re)|lit(er|re))|[\w^*.]*/[\w/^.]+"
)

_DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{2}|\d{4})(?:[ ,].*)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_OTHER_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?"
    rf"(?:\d{{4}}([./-])(?:\d{{1,2}}|{_MONTH})\1\d{{1,2}}|{_DAY}\W*{_MONTH}\W*\d{{2,4}}"
    rf"|{_MONTH}\W+{_DAY}\W+\d{{4}}|\d{{4}} ?{_MONTH} ?{_DAY})(?:[ t,:].*)?"
    rf"|(?:[a-z]{{3}} )?{_MONTH} \d\d? \d\d:[\d:]+(?: \S+)? \d{{4}}"  # as Unix and Java print it
    rf"|{_COMPACT}(?:t\d{{4,6}}z?)?"
    r"|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"  # a month stands for its first day
    rf"|(?:{_MONTH}\W*|(?:0[1-9]|1[0-2])/(?=19|20))\d{{4}}"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d").match
# Hours east of UTC. CST, IST and BST each name several zones, so they are refused.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_ZONES |= {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11}


class Amount(NamedTuple):
    value: float  # NaN if missing
    unit: str = ""
    at_limit: bool = False  # as in "<0.5"


def text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def fold(cell: Cell) -> str:
    return fold_text(text(cell))


def key(cell: Cell) -> str:
    """What makes two cells one value: 1, 1.0 and 1,0 are alike, and "yes." is "yes"."""
    folded = fold(cell).removesuffix(".")
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", folded) if folded.endswith("0") else folded


def is_missing(key: str) -> bool:
    return key in _MISSING


def is_unknown(key: str) -> bool:
    """Missing, as an outcome."""
    return key in _MISSING or bool(_UNKNOWN.fullmatch(key))


def is_blank(cell: Cell) -> bool:
    """Missing, in a column of numbers or dates."""
    return is_unknown(folded := key(cell)) or folded in ("none", "refused", "declined")


def truth(key: str) -> bool | None:
    return _TRUTH.get(key)


def are_answers(keys: Collection[str]) -> bool:
    """Whether these are mostly yes and no, so that Y, true and 1 all mean the same."""
    others = [each for each in keys if each not in _TRUTH and not is_unknown(each)]
    both = {True, False} <= set(map(truth, keys))
    return both and 2 * len(others) < len(keys) and not any(map(str.isdecimal, others))


def amount(cell: Cell, mark: str) -> Amount | None:
    """The cell under a decimal mark, or None if it is not a finite number."""
    if not isinstance(cell, str):
        return Amount(cell) if math.isfinite(cell) else None
    if is_blank(cell):
        return Amount(math.nan)
    folded = fold(cell).replace("\u2212", "-")
    currency = found[1] if (found := CURRENCY.search(folded)) else ""
    folded = CURRENCY.sub("", folded)
    if currency and folded in DASHES:  # how accountants write zero
        return Amount(0.0, currency)
    match = _AMOUNT[mark].fullmatch(re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", folded))
    if not match or (currency and match["unit"]):
        return None
    value = float(re.sub(rf"[^\d\{mark}e+-]", "", match["digits"]).replace(mark, "."))
    unit = currency or re.sub(r"(?<=\w\w)s$| ", "", (match["unit"] or "").removesuffix("."))
    value *= 0.01 if unit == "%" else 1
    return Amount(value, unit, bool(match["limit"])) if math.isfinite(value) else None


def any_amount(cell: Cell) -> Amount | None:
    return amount(cell, ".") or amount(cell, ",")


def is_unit(unit: str) -> bool:
    return bool(UNIT.fullmatch(unit) or CURRENCY.fullmatch(unit))


def is_number(cell: Cell) -> bool:
    found = any_amount(cell)
    return bool(found and not math.isnan(found.value) and (not found.unit or is_unit(found.unit)))


def looks_like_date(cell: Cell) -> bool:
    return bool(_DAY_OR_MONTH_FIRST.fullmatch(cell := fold(cell)) or _OTHER_DATE.fullmatch(cell))


def date(cell: Cell, order: str) -> float | None:
    """Days since 1970 under a date order, NaN if missing, None if it is not such a date."""
    written = text(cell).strip()
    if _ISO_DATE(written):
        with suppress(ValueError, OverflowError):
            return _days(datetime.fromisoformat(written))
    if is_blank(written):
        return math.nan
    short = _DAY_OR_MONTH_FIRST.fullmatch(fold(written))
    if not looks_like_date(written) or not re.search(r"(?<![\d+])\d{4}", written):  # which century?
        return None
    if short and int(short[3 if order == "day-first" else 1]) > 12:
        return None
    # dateutil takes "UTC+3" as POSIX does, to be west, and SAS puts a colon before the time.
    written = re.sub(r"(?:UTC|GMT) ?(?=[+-]\d)|(?<=[A-Z]{3}\d{4}):", " ", written.upper())
    try:
        day_first = bool(short) and order == "day-first"
        return _days(
            parser.parse(written, default=datetime(1970, 1, 1), dayfirst=day_first, tzinfos=_zone)
        )
    except (ValueError, ArithmeticError, KeyError):
        return None


def _zone(name: str | None, offset: int | None) -> int:
    """Seconds east of UTC, whatever this machine's own zone is."""
    return _ZONES[name] * 3600 if name and offset is None else offset or 0


def _days(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
