"""What the text in one cell means."""

import math
import re
import unicodedata
from datetime import UTC, datetime

from dateutil import parser

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "\\n", "?"}
_NO_NUMBER = _MISSING | {"none", "-", "\u2013", "\u2014", "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d*)"
        rf"(?:\{mark}\d*)?(?:e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = {mark: re.compile(rf"-?[0-9]{{1,99}}(?:\{mark}[0-9]+)?").fullmatch for mark in ".,"}
_DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{2}|\d{4})(?:[ ,].*)?")
_OTHER_DATE = re.compile(
    r"(?:\d{4}([./-])\d{1,2}\1\d{1,2}|\d{1,2}\W+[a-z]{3,9}\W+\d{2,4}|[a-z]{3,9}\W+\d{1,2}\W+\d{4})"
    r"(?:[ t,].*)?"
)


def fold(text: str) -> str:
    """Spelling that ignores letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).strip("\ufeff\u200b\0").casefold().split())


def label(text: str) -> str | None:
    """A class or category, with 1, 1.0 and 1,0 alike, and "yes." as "yes"; None if missing."""
    folded = fold(text).removesuffix(".")
    return None if folded in _MISSING else re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded)


def is_blank(text: str) -> bool:
    """Missing, in a column of numbers or dates."""
    return fold(text) in _NO_NUMBER


def number(text: str, mark: str) -> float | None:
    """The value under a decimal mark, NaN if missing, None if it is not a finite number."""
    if _PLAIN[mark](text):
        return float(text.replace(",", "."))
    text = fold(text).replace("\u2212", "-")
    if text in _NO_NUMBER:
        return math.nan
    factor = 0.01 if text.endswith("%") else 1
    text = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", re.sub(r" ?[$€£%] ?", "", text))
    if not _NUMBER[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^\d\{mark}e+-]", "", text).replace(mark, ".")) * factor
    return value if math.isfinite(value) else None


def looks_like_date(text: str) -> bool:
    return bool(_DAY_OR_MONTH_FIRST.fullmatch(text := fold(text)) or _OTHER_DATE.fullmatch(text))


def date(text: str, order: str) -> float | None:
    """Days since 1970 under a date order, NaN if missing, None if it is not such a date."""
    if is_blank(text):
        return math.nan
    short = _DAY_OR_MONTH_FIRST.fullmatch(fold(text))
    if not looks_like_date(text) or not re.search(r"\d{4}", text):  # which century?
        return None
    if short and int(short[3 if order == "day-first" else 1]) > 12:
        return None
    try:
        moment: datetime = parser.parse(text, dayfirst=bool(short) and order == "day-first")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
    except (ValueError, OverflowError):
        return None
