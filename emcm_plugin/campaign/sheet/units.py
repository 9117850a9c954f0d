"""Tell amounts that were typed with a unit, such as `83.7 C` or `$3`, from names such as `1a`."""

import re
import unicodedata
from collections import Counter

import pandas as pd

_LIMIT_AND_SIGN = r"(?:[<>≤≥＜＞]=?\s*)?[+\-−]?"
_DIGITS = r"[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?"
_UNIT = r"(?:[°%$€£¥]|[^\W\d_])(?:[°%/·^.\s]|[^\W\d_]|(?<=[a-z^])[23]\b|(?<=[a-z^])-1\b){0,11}"
_WITH_UNIT = re.compile(rf"({_LIMIT_AND_SIGN}{_DIGITS})\s*({_UNIT})?")
_WITH_CURRENCY = re.compile(rf"([$€£¥])\s*({_DIGITS})")
# Meant as a number, whether or not it can be read as one: 1,5 or ~3 or (12) or 4*.
_NUMBER_LIKE = re.compile(
    r"[<>=~≤≥≈$€£¥(+\-−'\s]*([.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?|inf|infinity)[%$€£)*\-\s]*",
    re.IGNORECASE,
)
_RANGE = re.compile(r"[<>≤≥].*\d.*|\d+\s*[+-]|\d[\d.]*\s*[-–]\s*\d.*")  # <20, 3+ or 13-15 years
_COMMON_UNIT = re.compile(
    r"[kcmμunp]?([gLlmsMVWJN]|mol|Pa|bar|Hz)([/%].*)?|[%$€£¥°CFKhd]|.+%"
    r"|sec|second|min|minute|hr|hour|day|week|month|yr|year"
    r"|rpm|ppm|ppb|psi|atm|eq|equiv|lb|oz|in|ft"
)
PLACEHOLDER = re.compile(r"[-–—?.]+|#.+[!?]|tb[ad]|pending|unknown|missing", re.IGNORECASE)

# Round numbers, not tuned.
FEW_LEVELS = 20
_LEAST_MEANT = 3  # times that a text or an ending recurs, which is then no slip


def split_unit(text: str) -> tuple[str, str]:
    """Return the number and the unit of an amount, or else the text and an empty string."""
    if match := _WITH_CURRENCY.fullmatch(text):
        return match[2], match[1]
    match = _WITH_UNIT.fullmatch(text)
    if not match or not match[2]:
        return text, ""
    # The micro sign and mu are one letter, and 80 °C is 80 C.
    unit = unicodedata.normalize("NFKC", match[2]).replace(" ", "")
    if len(unit) > 2 and unit.isalpha() and unit.islower():  # 1 day, 2 days
        unit = unit.removesuffix("s")
    return match[1], unit.removeprefix("°") or unit


def are_amounts(counts: pd.Series) -> bool:
    """Tell whether most cells are meant as numbers, given how often each text occurs.

    The cells are levels or names instead if other text is too frequent or too varied to be a slip.
    """
    if counts.empty:
        return False
    units = {text: split_unit(text)[1] for text in counts.index}
    meant = _meant_as_units(Counter(units.values()))
    amounts = [
        text for text, unit in units.items() if unit in meant or _NUMBER_LIKE.fullmatch(text)
    ]
    others = [text for text in counts.index.difference(amounts) if not PLACEHOLDER.fullmatch(text)]
    classes = [*others, *filter(_RANGE.fullmatch, amounts)]
    has_classes = len(counts) <= FEW_LEVELS and (counts[classes] >= _LEAST_MEANT).any()
    if has_classes or len(others) > FEW_LEVELS:
        return False
    return bool(counts[amounts].sum() >= counts.sum() / 2)


def _meant_as_units(endings: Counter[str]) -> set[str]:
    """Return the endings that are units, given how many different numbers each one follows."""
    if endings.keys() & {"a", "b", "B"}:  # compounds and wells, so 1d and 1g are too
        return set()
    several = min(_LEAST_MEANT, endings.total())
    units = {
        end for end, count in endings.items() if count >= several or _COMMON_UNIT.fullmatch(end)
    }
    return units - {"", "st", "nd", "rd", "th"}
