"""Issue the package's warnings, and keep copies of the user's model from issuing theirs.

Python's warning filters belong to the process, while queries may overlap in threads.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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
    """Restore the warning filters on leaving, and make the calls given to `call_on_exit`."""
    outer_calls = getattr(_thread, "exit_calls", None)
    with warnings.catch_warnings() if _FILTERS_ARE_LOCAL else _saved_filters, ExitStack() as calls:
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
    with _saved_filters, _hiding_hook:
        _thread.is_quiet = True
        try:
            yield
        finally:
            _thread.is_quiet = was_quiet


@contextmanager
def _hide_from_quiet_threads() -> Iterator[None]:
    """Replace `warnings.showwarning` with one that shows nothing in a quiet thread."""
    show = warnings.showwarning

    def show_unless_quiet(*details: Any) -> None:
        if not getattr(_thread, "is_quiet", False):
            show(*details)

    with warnings.catch_warnings():
        warnings.showwarning = show_unless_quiet  # type: ignore[assignment]
        # A warning that is turned into an error would stop a fit before it could be hidden.
        warnings.filters = [entry for entry in warnings.filters if entry[0] != "error"]
        yield


class _SharedContext:
    """A context that the first thread to arrive enters, and the last one to go leaves.

    Two `catch_warnings` that overlap in threads restore each other's filters, and scikit-learn
    uses one in every `fit` and `predict`.
    """

    def __init__(self, make_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._make_context = make_context
        self._entered = ExitStack()
        self._lock = threading.Lock()
        self._n_users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._entered.enter_context(self._make_context())
            self._n_users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._entered.close()


_saved_filters = _SharedContext(warnings.catch_warnings)
_hiding_hook = _SharedContext(_hide_from_quiet_threads)
