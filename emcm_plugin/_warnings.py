"""The package's one warning class, and the one way to issue it."""

import sys
import warnings
from types import FrameType

_NOT_THE_CALLER = ("emcm_plugin", "modAL", "contextlib", "functools")


class EmcmWarning(UserWarning):
    """The class of every warning that this package issues."""

    __module__ = "emcm_plugin"


def warn(message: str) -> None:
    """Warn at the line of the user's code that led here."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EmcmWarning, stacklevel=level)
