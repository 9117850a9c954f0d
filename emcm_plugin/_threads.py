"""Keep numerical libraries to one thread each."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread(*, only_blas: bool = False) -> Iterator[None]:
    """Limit the libraries' thread pools, if this is the main thread.

    A scan that runs threads of its own limits them all. The surrogate limits only BLAS: it makes
    thousands of small calls to NumPy and SciPy in turn, and each one's idle threads spin and hold
    up the other's.
    """
    # The limit belongs to the process, so threads that overlap would restore each other's.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    libraries = _blas_libraries() if only_blas else ThreadpoolController()
    with libraries.limit(limits=1):
        yield


@cache
def _blas_libraries() -> ThreadpoolController:
    """Return the loaded BLAS libraries. Finding them takes longer than a small prediction."""
    return ThreadpoolController().select(user_api="blas")
