"""Exact arithmetic on the numbers that people type, so that three steps of 0.1 make 0.3."""

import math
from collections.abc import Iterable
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin._validation import is_number

EXACT_INTEGERS = 2**53  # floats hold every integer up to this


def is_finite_number(value: Any) -> bool:
    """Tell whether `value` is a finite real number, and not a boolean."""
    return is_number(value) and (isinstance(value, Integral) or math.isfinite(value))


def as_meant(number: Any) -> Fraction:
    """Return the short decimal or simple fraction that a float stands for, if there is one."""
    if isinstance(number, Integral):
        return Fraction(int(number))
    typed = Fraction(str(number))  # `str` gives a float32 its own shortest digits
    for simple in (Fraction(f"{float(typed):.12g}"), typed.limit_denominator(1000)):
        if abs(simple - typed) <= abs(typed) * 4 * np.finfo(float).eps:
            return simple
    return typed


def common_unit(numbers: Iterable[Fraction]) -> Fraction:
    """Return the largest fraction of which all the numbers are multiples."""
    numerators, denominators = zip(*(n.as_integer_ratio() for n in numbers), strict=True)
    return Fraction(math.gcd(*numerators), math.lcm(*denominators))


def on_grid(start: Fraction, step: Fraction, index: Any) -> Floats:
    """Return the float nearest to `start + index * step`, for each whole number in `index`."""
    scale = math.lcm(start.denominator, step.denominator)
    first = int(start * scale)
    stride = int(step * scale)
    largest = abs(first) + stride * max(1, int(np.abs(index).max(initial=0)))
    # One division of exact operands is correctly rounded.
    if largest <= EXACT_INTEGERS and scale < 1e300 and float(scale) == scale:
        return (first + stride * np.asarray(index, dtype=float)) / float(scale) + 0.0
    distinct, places = np.unique(index, return_inverse=True)
    values = [(first + stride * int(count)) / scale for count in distinct.tolist()]
    return np.array(values, dtype=float)[places.reshape(np.shape(index))]
