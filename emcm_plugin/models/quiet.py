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
_n_quiet_threads = 0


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
    # Where Python gives each thread its own filters, there is nothing to share.
    is_local = getattr(sys.flags, "context_aware_warnings", False)
    with warnings.catch_warnings() if is_local else _keeping_filters(), keeping_log_level():
        warnings.simplefilter("ignore", _Hushed)
        try:
            _thread.is_quiet = True
            yield
        finally:
            _thread.is_quiet = False


@contextmanager
def _keeping_filters() -> Iterator[None]:
    """One `catch_warnings` for all threads: two that overlap would restore each other's filters."""
    global _n_quiet_threads
    with _lock:
        if not _n_quiet_threads:
            _saved_filters.enter_context(warnings.catch_warnings())
        _n_quiet_threads += 1
    try:
        yield
    finally:
        with _lock:
            _n_quiet_threads -= 1
            if not _n_quiet_threads:
                _saved_filters.close()
