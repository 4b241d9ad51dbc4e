"""A process that times the gate's cases. It writes one line of JSON for each request line.

["list"] returns the case names. ["time", name] returns the seconds of one call of that case.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import lru_cache

from fastelm.cli.benchmark.cases import CASES
from fastelm.cli.benchmark.timing import measure_seconds

BUDGET_SECONDS = 0.04
COOLDOWN_SECONDS = 0.01  # this process's threads stop spin-waiting before another worker starts


@lru_cache(maxsize=1)
def prepare_case(name: str) -> Callable[[], object]:
    """Build the case, and call it once to compile its kernels."""
    call = CASES[name]()
    call()
    return call


def serve_requests() -> None:
    for line in sys.stdin:
        match json.loads(line):
            case ["time", name]:
                response: object = measure_seconds(prepare_case(name), BUDGET_SECONDS)
            case _:
                response = list(CASES)
        time.sleep(COOLDOWN_SECONDS)
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    serve_requests()
