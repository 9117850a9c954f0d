"""Keep the surrogate's linear algebra to one thread.

It makes thousands of small calls to NumPy and SciPy in turn. Each has its own BLAS, whose idle
threads spin and hold up the other's, so one thread is several times faster than many.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, if this is the main thread."""
    # The limit belongs to the process, so threads that overlap would restore each other's.
    is_main = threading.current_thread() is threading.main_thread()
    with _blas_libraries().limit(limits=1) if is_main else nullcontext():
        yield


@cache
def _blas_libraries() -> ThreadpoolController:
    """Return the loaded BLAS libraries. Finding them takes longer than a small prediction."""
    return ThreadpoolController().select(user_api="blas")
