"""Timing of one function."""

import math
import time
from collections.abc import Callable


def measure_seconds(
    run: Callable[[], object], budget: float = 0.0, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the minimum time of the calls that fit in `budget` seconds, or of one call."""
    min_seconds, deadline = math.inf, clock() + budget
    while True:
        start = clock()
        run()
        stop = clock()
        min_seconds = min(min_seconds, stop - start)
        if stop >= deadline:
            return min_seconds
