"""The throughput of the fitness kernel on this machine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastelm import reference
from fastelm.cli.benchmark.timing import measure_seconds
from fastelm.cli.benchmark.workloads import build_fitness_call
from fastelm.kernels.runtime.launch import get_thread_count, limit_threads
from fastelm.kernels.simd.target import TARGET
from fastelm.pso.settings import ROWS_PER_NODE

# The large job: 30 particles are scored at the start and in each of 50 iterations.
LARGE_ROW_COUNT, FEATURE_COUNT, NODE_COUNT, EVALUATION_COUNT = 500_000, 20, 500, 30 * 51
SAMPLE_ROW_COUNT = ROWS_PER_NODE * NODE_COUNT
GEMM_SIZE, BUDGET_SECONDS = 2500, 1.5


def describe_machine() -> dict[str, Any]:
    return {"vectors": TARGET.name, "threads": get_thread_count()}


def measure_warm_seconds(call: Callable[[], object]) -> float:
    """Return the minimum time of `call`; the first call may include compilation."""
    return min(measure_seconds(call), measure_seconds(call, BUDGET_SECONDS))


def measure_machine() -> dict[str, Any]:
    """Return the kernel's GFLOP/s, its thread scaling, and its speed-up over naive NumPy."""
    build_call = partial(build_fitness_call, SAMPLE_ROW_COUNT, FEATURE_COUNT, NODE_COUNT)

    def measure_particle(thread_count: int, form: str) -> float:
        with limit_threads(thread_count):
            call = build_call(particles=2 * thread_count, form=form)
            return measure_warm_seconds(call) / (2 * thread_count)

    max_threads = get_thread_count()
    thread_counts = sorted({2**power for power in range(max_threads.bit_length())} | {max_threads})
    by_threads = {count: measure_particle(count, "C") for count in thread_counts}
    seconds = {
        "float64": by_threads[max_threads],
        "float32": measure_particle(max_threads, "float32"),
    }
    # NumPy runs last, because its idle threads spin-wait.
    naive_call = partial(reference.swarm_fitness, **build_call(particles=1).keywords)
    naive_seconds = measure_warm_seconds(naive_call)
    gemm_seconds = measure_warm_seconds(partial(np.matmul, *np.ones((2, GEMM_SIZE, GEMM_SIZE))))
    # For each row: the projection, and one triangle of the Gram matrix of [y, 1, H].
    row_flops = 2 * (FEATURE_COUNT + 1) * NODE_COUNT + (NODE_COUNT + 2) * (NODE_COUNT + 3)
    sample_seconds = EVALUATION_COUNT * seconds["float32"]
    return describe_machine() | {
        "gemm_gflops": 2 * GEMM_SIZE**3 / 1e9 / gemm_seconds,
        "fitness_gflops": {
            key: SAMPLE_ROW_COUNT * row_flops / 1e9 / seconds[key] for key in seconds
        },
        "thread_speedups": {count: by_threads[1] / by_threads[count] for count in thread_counts},
        "speedup_over_numpy": naive_seconds / seconds["float64"],
        "large_job_seconds": {
            "on_its_row_sample": sample_seconds,
            "on_every_row": sample_seconds * LARGE_ROW_COUNT / SAMPLE_ROW_COUNT,
        },
    }
