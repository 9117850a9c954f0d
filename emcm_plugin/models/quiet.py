"""Fit copies of a model without a word, and leave the process as it was, in any thread."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from emcm_plugin.models.lightgbm import keeping_log_level

_thread = threading.local()
_lock = threading.Lock()
_saved_filters = ExitStack()
_n_open = 0


class _InQuietThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return cls is category or getattr(_thread, "is_quiet", False)


class _Hushed(Warning, metaclass=_InQuietThread):
    """Matches every warning of a quiet thread. Filters are shared, so they cannot say that."""


@contextmanager
def quietly() -> Iterator[None]:
    """Drop this thread's warnings, then restore the warning filters and LightGBM's log level.

    Resamples and folds set off warnings about data that the user never gave. Our own are dropped
    too, so issue those outside the block.
    """
    if getattr(_thread, "is_quiet", False):
        yield
        return
    with keeping_filters(), keeping_log_level():
        warnings.simplefilter("ignore", _Hushed)
        try:
            _thread.is_quiet = True
            yield
        finally:
            _thread.is_quiet = False


@contextmanager
def keeping_filters() -> Iterator[None]:
    """Restore the warning filters once the last of any overlapping blocks ends.

    Two `catch_warnings` that overlap in threads restore each other's filters, and scikit-learn
    uses it in every `fit` and `predict`. So each public function wears this as a decorator.
    """
    global _n_open
    if getattr(sys.flags, "context_aware_warnings", False):  # each thread has its own filters
        with warnings.catch_warnings():
            yield
        return
    with _lock:
        if not _n_open:
            _saved_filters.enter_context(warnings.catch_warnings())
        _n_open += 1
    try:
        yield
    finally:
        with _lock:
            _n_open -= 1
            if not _n_open:
                _saved_filters.close()
