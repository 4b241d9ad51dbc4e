"""Single-threaded BLAS and LAPACK.

Their summation order depends on their thread count, and results must be bitwise identical on any
thread count. Their idle threads would also spin on the cores that the kernels use.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_limit_lock = threading.RLock()  # the thread limit is process-wide


@cache
def get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS and LAPACK on one thread inside this block."""
    with _limit_lock, get_blas_controller().limit(limits=1):
        yield
