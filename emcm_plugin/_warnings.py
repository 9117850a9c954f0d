"""Issue the package's warnings, and keep copies of the user's model from issuing theirs.

Python's warning filters belong to the process, while queries may overlap in threads.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

_NOT_THE_CALLER = ("emcm_plugin", "modAL", "contextlib", "functools")
_FILTERS_ARE_LOCAL = getattr(sys.flags, "context_aware_warnings", False)  # from Python 3.14

_thread = threading.local()


class EmcmWarning(UserWarning):
    """The class of every warning that this package issues."""

    __module__ = "emcm_plugin"


def warn(message: str) -> None:
    """Warn at the line of the user's code that led here."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
        level += 1
    warnings.warn(message, EmcmWarning, stacklevel=level)


@contextmanager
def restoring_state() -> Iterator[None]:
    """Guard the warning filters, and on leaving make the calls given to `call_on_exit`."""
    outer_calls = getattr(_thread, "exit_calls", None)
    with warnings.catch_warnings() if _FILTERS_ARE_LOCAL else _filters, ExitStack() as calls:
        _thread.exit_calls = calls
        try:
            yield
        finally:
            _thread.exit_calls = outer_calls


def call_on_exit(undo: Callable[[], object]) -> None:
    """Have this thread's `restoring_state` block end with a call. The earliest is made last."""
    if getattr(_thread, "exit_calls", None) is not None:
        _thread.exit_calls.callback(undo)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop this thread's warnings.

    Resamples and folds set off warnings about data that the user never gave. Our own are dropped
    too, so issue those outside the block.
    """
    if _FILTERS_ARE_LOCAL:
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    was_quiet = getattr(_thread, "is_quiet", False)
    with _filters:
        _filters.ignore_quiet_threads()
        _thread.is_quiet = True
        try:
            yield
        finally:
            _thread.is_quiet = was_quiet


class _MatchesInQuietThreads(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return bool(getattr(_thread, "is_quiet", False))


class _AnyWarningOfQuietThread(Warning, metaclass=_MatchesInQuietThreads):
    """A filter's category that matches every warning in a quiet thread, and none in another."""


_IGNORE_IF_QUIET = ("ignore", None, _AnyWarningOfQuietThread, None, 0)


class _SharedFilters:
    """The process's list of warning filters, while any thread is working for a query.

    scikit-learn uses `catch_warnings` in every `fit` and `predict`. Two of those that overlap in
    threads put back each other's temporary lists. So if our threads have overlapped, the last to
    leave puts back the list that the first one found, with whatever other threads added to it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._threads: set[int] = set()
        self._found: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._found = warnings.filters
                self._threads.clear()
            self._n_users += 1
            self._threads.add(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_users -= 1
            if self._n_users:
                return
            if len(self._threads) > 1:
                warnings.filters = self._found
            current: Any = warnings.filters
            for filters in (self._found, current):
                while _IGNORE_IF_QUIET in filters:
                    filters.remove(_IGNORE_IF_QUIET)

    def ignore_quiet_threads(self) -> None:
        """Put the filter for quiet threads first, ahead of any that makes a warning an error."""
        filters: Any = warnings.filters
        if filters[:1] != [_IGNORE_IF_QUIET]:
            filters.insert(0, _IGNORE_IF_QUIET)


_filters = _SharedFilters()
