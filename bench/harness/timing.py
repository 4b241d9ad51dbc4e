"""Timing on a noisy machine: the functions alternate, and each reports its minimum time."""

import time
import tracemalloc

import numpy as np

from fastelm.cli.benchmark.timing import measure_seconds

# OpenBLAS's threads spin-wait after a call, which would slow the next function.
COOLDOWN_SECONDS = 0.15


def measure_interleaved(*runs, rounds=3, budget=0.15, clock=time.perf_counter):
    """Return the minimum time of each function over `rounds` round-robin passes."""
    min_seconds = np.full(len(runs), np.inf)
    for _ in range(rounds):
        for index, run in enumerate(runs):
            time.sleep(COOLDOWN_SECONDS)
            min_seconds[index] = min(min_seconds[index], measure_seconds(run, budget, clock))
    return min_seconds


def measure_peak_megabytes(run):
    """Return the peak allocation of `run`. Kernels do not allocate, so tracemalloc sees it all."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def compute_geometric_mean(values):
    return float(np.exp(np.log(np.array(list(values))).mean()))
