"""Tell amounts that were typed with a unit, such as `83.7 C` or `$3`, from names such as `1a`."""

import re
import unicodedata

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
_CODE = re.compile(r"\d+[A-Za-z]")
# A class of amounts, such as <20, 3+, 13-15 years or overnight.
_CLASS = re.compile(r"[<>≤≥].*\d.*|\d+\s*[+-]|\d[\d.]*\s*[-–]\s*\d.*|[^\W\d_]{2}\D*")
PLACEHOLDER = re.compile(r"[-–—?.]+|#.+[!?]|tb[ad]|pending|unknown|missing", re.IGNORECASE)

# Round numbers, not tuned.
FEW_LEVELS = 20
_MOST_UNITS = 3  # text with more endings holds names
_LEAST_MEANT = 3  # rows with the same text, which is then no slip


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
    """Tell whether most cells are meant as numbers, given how often each text occurs."""
    if counts.empty or _are_classes(counts):
        return False
    texts = list(counts.index)
    units = [split_unit(text)[1] for text in texts]
    is_amount = [bool(_NUMBER_LIKE.fullmatch(text)) for text in texts]
    if not _are_names(texts, [unit for unit in units if unit]):
        is_amount = [
            is_number or bool(unit) for is_number, unit in zip(is_amount, units, strict=True)
        ]
    return bool(counts[is_amount].sum() >= counts.sum() / 2)


def _are_classes(counts: pd.Series) -> bool:
    """Tell whether a column has few levels, of which one that recurs stands for many amounts."""
    recurring = counts.index[counts >= _LEAST_MEANT]
    return len(counts) <= FEW_LEVELS and any(
        _CLASS.fullmatch(text) and not PLACEHOLDER.fullmatch(text) for text in recurring
    )


def _are_names(texts: list[str], endings: list[str]) -> bool:
    """Tell whether what follows the numbers of some distinct texts is no unit.

    A unit follows several numbers. Of `1st, 2nd, 3rd`, each ending has its own.
    """
    kinds = set(endings)
    is_lettered = bool(kinds & {"a", "b", "B"}) and any(map(_CODE.fullmatch, texts))
    is_ordinal = bool(kinds) and kinds <= {"st", "nd", "rd", "th"}
    return is_lettered or is_ordinal or len(kinds) > _MOST_UNITS or len(kinds) == len(endings) > 1
