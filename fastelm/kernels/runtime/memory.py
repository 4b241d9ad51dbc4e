"""Batch sizes for Gram matrices, and a MemoryError if a single set exceeds the limit."""

import math
import os
from functools import cache
from typing import NoReturn

from numba.extending import register_jitable

from fastelm.kernels.runtime.cgroups import read_memory_limit
from fastelm.kernels.runtime.errors import register_raiser
from fastelm.kernels.runtime.launchers import register_process_value
from fastelm.kernels.runtime.threads import get_thread_count

BATCH_BYTES = 96 << 20


@register_jitable
def compute_batch_size(matrix_count: int, column_count: int) -> int:
    return max(BATCH_BYTES // (8 * matrix_count * column_count**2), 1)


@register_process_value
@cache
def get_memory_limit() -> float:
    """Return the limit in bytes; infinite on Windows, which does not overcommit memory."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), read_memory_limit())


@register_jitable
def fits_in_memory(byte_count: float) -> bool:
    return byte_count <= 0.9 * get_memory_limit()


def check_memory_available(byte_count: int, subject: str, advice: str) -> None:
    if not fits_in_memory(byte_count):
        raise_memory_error(byte_count, "{}", subject, advice)


@register_raiser
def raise_memory_error(byte_count: float, template: str, subject: object, advice: str) -> NoReturn:
    raise MemoryError(
        f"{template.format(subject)} needs {byte_count / 1e9:,.1f} GB of memory for its Gram "
        f"matrices, and this process may use {get_memory_limit() / 1e9:,.1f} GB. {advice}."
    )


@register_jitable
def check_gram_memory(matrix_count: int, n_hidden: int, target_count: int) -> None:
    """Count `matrix_count` Gram matrices, their sum, and one factor for each thread."""
    element_count = (n_hidden + 2.0) * (n_hidden + 1.0 + target_count)
    byte_count = 8 * (matrix_count + get_thread_count() + 1) * element_count
    if not fits_in_memory(byte_count):
        raise_memory_error(byte_count, "n_hidden={}", n_hidden, "Use fewer hidden nodes")
