"""Partitions: the row ranges of the tasks.

Partial sums are added in order, and their count depends on the data, never on the thread count.
"""

from typing import Any

from numba.extending import overload, register_jitable

from fastelm.kernels.runtime.buffers import (
    Floats,
    Integers,
    allocate_aligned,
    round_down_to_power_of_two,
    split_range,
)
from fastelm.kernels.runtime.jit import compile_inline_function, compile_task
from fastelm.kernels.runtime.launch import (
    COPY_FLOPS,
    get_thread_count,
    schedule_tasks,
)
from fastelm.kernels.runtime.launchers import register_launcher

MAX_TASK_COUNT = 64
MIN_PARALLEL_SUM_SIZE = 1 << 17  # NumPy sums fewer elements faster than a launch


@register_jitable
def count_partitions(row_count: int, task_count: int, min_row_count: int) -> int:
    """Return the number of partitions, a power of two, for each of `task_count` sums."""
    max_count = min(row_count // min_row_count, MAX_TASK_COUNT // task_count)
    return round_down_to_power_of_two(max_count)


@compile_inline_function
def get_partition_range(
    bounds: Integers, segment: int, partition_index: int, partition_count: int
) -> tuple[int, int]:
    start, stop = split_range(
        bounds[segment + 1] - bounds[segment], partition_index, partition_count
    )
    return bounds[segment] + start, bounds[segment] + stop


@compile_task
def sum_partition_range(
    task_index: int, thread_index: int, task_count: int, partials: Floats, sums: Floats
) -> None:
    start, stop = split_range(sums.shape[1], task_index, task_count)
    for set_index in range(len(sums)):
        total = sums[set_index, start:stop]
        for partition_index in range(partials.shape[1]):
            terms = partials[set_index, partition_index, start:stop]
            for j in range(len(total)):
                total[j] = total[j] + terms[j] if partition_index else terms[j]


def sum_partitions(partials: Floats) -> Floats:
    """Sum a contiguous array over its second axis."""
    if partials.shape[1] > 1 and partials.size < MIN_PARALLEL_SUM_SIZE:
        return partials.sum(axis=1)
    return sum_partitions_on_threads(partials)


@overload(sum_partitions, strict=False)
def overload_sum_partitions(partials: Any) -> Any:
    return lambda partials: sum_partitions_on_threads(partials)


@register_launcher
def sum_partitions_on_threads(partials: Floats) -> Floats:
    set_count, partition_count = partials.shape[:2]
    shape, task_count = (set_count, *partials.shape[2:]), get_thread_count()
    if partition_count == 1:
        return partials.reshape(shape)
    sums = allocate_aligned(shape)
    flat = partials.reshape(set_count, partition_count, -1), sums.reshape(set_count, -1)
    schedule_tasks(sum_partition_range, task_count, (task_count, *flat), COPY_FLOPS * partials.size)
    return sums
