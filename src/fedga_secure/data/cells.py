"""What one cell means. A cell is text, or a float if its file says that it is one."""

import math
import re
import string
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from dateutil import parser

from fedga_secure.config.data import fold_text

Cell = str | float
UNCALCULATED = "\0formula"  # stands for a spreadsheet formula that has no stored value
DASHES = {"-", "--", "\u2013", "\u2014", "\u2212"}
_MISSING = {"", "na", "n/a", "nan", "null", "\\n", "?", "<na>", "nat", "sysmis", "$sysmis"}
_MISSING |= {f".{letter}" for letter in string.ascii_lowercase + "_"}  # of Stata and SAS
# As in #DIV/0!, #NAME? and #N/A, in any language. SPSS writes #NULL! for a missing value.
_SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?[^\W\d_][\w/. ]*[!?]|#(n/[abd]|nv|nb|n\.d|getting_data)|#{3,}|err:\d{3}"
)
# Among categories these are answers like any other; they are no number, date or outcome.
_UNKNOWN = re.compile(
    r"unk(n|nown)?|missing|n\.a|n[./]?[dk]|don'?t know|no data|'?[-\u2013\u2014]+"
    r"|\[?not (known|available|applicable|recorded|reported|done|measured|stated)]?|\[unknown]"
)
_NO_ANSWER = re.compile(
    r"refus(ed|al)|declined|no (answer|response)|not (answered|asked|ascertained)"
    r"|(do not|don\u2019t) know|inapplicable"
)
_TRUTH = dict.fromkeys(["yes", "y", "true", "t", "1"], True)
_TRUTH |= dict.fromkeys(["no", "n", "false", "f", "0"], False)

# Whether a text is nothing but digits under a decimal mark, and whether it is one in any notation.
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

# As Python, pandas, PostgreSQL and spreadsheets write durations, and as ISO 8601 does. "5:30" is
# none: it may be hours and minutes, minutes and seconds, or a titre.
_CLOCK_DURATION = re.compile(
    r"(?:(?P<days>[+-]?\d{1,9}) days?,? )?"
    r"(?P<sign>[+-]?)(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
)
_COUNT = r"\d{1,15}(?:[.,]\d+)?"
_ISO_DURATION = re.compile(
    rf"(?P<sign>-?)p(?=t?\d)(?:(?P<weeks>{_COUNT})w)?(?:(?P<whole_days>{_COUNT})d)?(?:t(?=\d)"
    rf"(?:(?P<hours>{_COUNT})h)?(?:(?P<minutes>{_COUNT})m)?(?:(?P<seconds>{_COUNT})s)?)?"
)
_SECONDS = {"weeks": 604800, "whole_days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
DURATION_UNIT = "day"

_YEAR = re.compile(r"((?:1[89]|20)\d\d)(?:-(?:00|unk?|uk|xx)){0,2}")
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
    """A cell that was read as a number."""

    value: float  # NaN if missing
    unit: str = ""
    at_limit: bool = False  # as in "<0.5"
    is_duration: bool = False  # its unit is then ours, not one that the cell names


def text(cell: Cell) -> str:
    """Return the cell as text. A whole number has no decimals."""
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def fold(cell: Cell) -> str:
    """Return the cell's text without regard to letter case, spacing and Unicode form."""
    return fold_text(text(cell))


def key(cell: Cell) -> str:
    """Return what makes two cells one value: 1, 1.0 and 1,0 are alike, and "yes." is "yes"."""
    folded = fold(cell).removesuffix(".")
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", folded) if folded.endswith("0") else folded


def is_spreadsheet_error(key: str) -> bool:
    """Tell whether a key is what a spreadsheet shows when a formula fails."""
    return bool(_SPREADSHEET_ERROR.fullmatch(key))


def is_missing(key: str) -> bool:
    """Tell whether a key means "missing" in every kind of column."""
    return key in _MISSING or is_spreadsheet_error(key)


def is_unknown(key: str) -> bool:
    """Tell whether a key means "missing" as an outcome, as "unknown" and a dash do."""
    return is_missing(key) or bool(_UNKNOWN.fullmatch(key))


def is_no_answer(key: str) -> bool:
    """Tell whether a key is unknown, or says that a question was not answered."""
    return is_unknown(key) or bool(_NO_ANSWER.fullmatch(key))


def is_blank(cell: Cell) -> bool:
    """Tell whether a cell means "missing" among numbers or dates."""
    folded = key(cell)
    return folded == "none" or is_no_answer(folded)


def truth(key: str) -> bool | None:
    """Return True for a yes and False for a no, in any usual spelling, and otherwise None."""
    return _TRUTH.get(key)


def are_answers(keys: Collection[str]) -> bool:
    """Tell whether the keys are mostly yes and no, so that Y, true and 1 all mean the same."""
    others = [each for each in keys if each not in _TRUTH and not is_unknown(each)]
    has_both = {True, False} <= set(map(truth, keys))
    return has_both and 2 * len(others) < len(keys) and not any(map(str.isdecimal, others))


def duration(cell: str) -> float | None:
    """Return a duration such as "2 days, 12:00:00" or "P2DT12H" in days, or else None."""
    folded = fold(cell)
    match = _CLOCK_DURATION.fullmatch(folded) or _ISO_DURATION.fullmatch(folded)
    if not match:
        return None
    parts = {name: part.replace(",", ".") for name, part in match.groupdict().items() if part}
    seconds = sum(float(parts.get(name, 0)) * size for name, size in _SECONDS.items())
    if match["sign"] == "-":
        seconds = -seconds
    # Days before a clock have a sign of their own: "-1 day, 23:00:00" is minus one hour.
    return float(parts.get("days", 0)) + seconds / 86400


def amount(cell: Cell, mark: str) -> Amount | None:
    """Read a cell under a decimal mark. Return None if it is neither missing nor a number."""
    if not isinstance(cell, str):
        return Amount(cell) if math.isfinite(cell) else None
    if is_blank(cell):
        return Amount(math.nan)
    if (days := duration(cell)) is not None:
        return Amount(days, DURATION_UNIT, is_duration=True)
    folded = fold(cell).replace("\u2212", "-")
    currency = found[1] if (found := CURRENCY.search(folded)) else ""
    folded = CURRENCY.sub("", folded)
    if currency and folded in DASHES:  # how accountants write zero
        return Amount(0.0, currency)
    folded = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", folded)  # and how they write minus
    match = _AMOUNT[mark].fullmatch(folded)
    if not match or (currency and match["unit"]):
        return None
    digits = re.sub(rf"[^\d\{mark}e+-]", "", match["digits"])
    value = float(digits.replace(mark, "."))
    unit = currency or _singular(match["unit"] or "")
    if unit == "%":
        value *= 0.01
    return Amount(value, unit, bool(match["limit"])) if math.isfinite(value) else None


def _singular(unit: str) -> str:
    return re.sub(r"(?<=\w\w)s$| ", "", unit.removesuffix("."))


def any_amount(cell: Cell) -> Amount | None:
    """Read a cell under a decimal point or, failing that, a decimal comma."""
    return amount(cell, ".") or amount(cell, ",")


def is_unit(unit: str) -> bool:
    """Tell whether a folded word is a known unit or currency."""
    return bool(UNIT.fullmatch(unit) or CURRENCY.fullmatch(unit))


def is_number(cell: Cell) -> bool:
    """Tell whether a cell is a number, bare or in a known unit."""
    found = any_amount(cell)
    if not found or math.isnan(found.value):
        return False
    return not found.unit or is_unit(found.unit)


def is_year(cell: Cell) -> bool:
    """Tell whether a cell is a year alone, which among dates stands for its first day."""
    return bool(_YEAR.fullmatch(fold(cell)))


def looks_like_date(cell: Cell) -> bool:
    """Tell whether a cell has the form of a date with at least a month."""
    folded = fold(cell)
    return bool(_DAY_OR_MONTH_FIRST.fullmatch(folded) or _OTHER_DATE.fullmatch(folded))


def date(cell: Cell, order: str) -> float | None:
    """Read a cell as days since 1970, in the order "day-first" or "month-first".

    Returns NaN if the cell is missing, and None if it is not a date in that order.
    """
    written = text(cell).strip()
    if _ISO_DATE(written):
        with suppress(ValueError, OverflowError):
            return _days(datetime.fromisoformat(written))
    if is_blank(written):
        return math.nan
    if year := _YEAR.fullmatch(key(written)):
        return _days(datetime(int(year[1]), 1, 1))
    has_century = re.search(r"(?<![\d+])\d{4}", written)
    if not (looks_like_date(written) and has_century):
        return None
    short = _DAY_OR_MONTH_FIRST.fullmatch(fold(written))
    day_first = bool(short) and order == "day-first"
    if short and int(short[3] if day_first else short[1]) > 12:  # the month
        return None
    # dateutil takes "UTC+3" as POSIX does, to be west, and SAS puts a colon before the time.
    written = re.sub(r"(?:UTC|GMT) ?(?=[+-]\d)|(?<=[A-Z]{3}\d{4}):", " ", written.upper())
    try:
        return _days(
            parser.parse(written, default=datetime(1970, 1, 1), dayfirst=day_first, tzinfos=_zone)
        )
    except (ValueError, ArithmeticError, KeyError):
        return None


def _zone(name: str | None, offset: int | None) -> int:
    """Seconds east of UTC, whatever this machine's own zone is."""
    if name and offset is None:
        return _ZONES[name] * 3600
    return offset or 0


def _days(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
