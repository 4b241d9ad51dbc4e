"""The regression gate: a case fails only if it is slower in each of several new processes.

A process's memory layout biases all of its timings, so repeating them in it is not enough.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

ATTEMPT_COUNT = 3
TIMING_COUNT = 5  # for each case and attempt, against stored times


class Worker:
    """A client of a `worker` process."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def list_cases(self) -> list[str]:
        return self._send_request("list")

    def measure_case(self, name: str, timing_count: int = 1) -> float:
        """Return the minimum of `timing_count` timings of case `name`, in seconds."""
        return min(self._send_request("time", name) for _ in range(timing_count))

    def _send_request(self, *request: str) -> Any:
        assert self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (response := self._process.stdout.readline()):
            raise ChildProcessError(f"the benchmark process failed on {' '.join(request)}")
        return json.loads(response)


@contextmanager
def start_worker(python: str = sys.executable, **popen_options: Any) -> Iterator[Worker]:
    """Run a `worker` process under the interpreter `python`."""
    # -P: a directory named fastelm in the working directory must not replace the package.
    command = [python, "-P", "-m", "fastelm.cli.benchmark.worker"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **popen_options
    ) as process:
        yield Worker(process)  # it exits when its stdin is closed


def run_gate(
    measure_ratios: Callable[[Callable[[str], bool], int], dict[str, float]], limit: float
) -> tuple[dict[str, float], list[str]]:
    """Return each case's time ratio, and the names of the cases that exceed `limit`.

    `measure_ratios(is_selected, attempt_index)` starts new processes, and returns new time over
    old time for the selected cases. A case above `limit` is measured again, up to
    `ATTEMPT_COUNT` times in all, and its ratio is the minimum.
    """
    ratios = measure_ratios(lambda name: True, 0)
    for attempt_index in range(1, ATTEMPT_COUNT):
        if max(ratios.values(), default=0) <= limit:
            break
        repeated = measure_ratios(lambda name: ratios[name] > limit, attempt_index)
        ratios.update({name: min(ratios[name], ratio) for name, ratio in repeated.items()})
    return ratios, [name for name, ratio in ratios.items() if ratio > limit]


def measure_cases(is_selected: Callable[[str], bool]) -> dict[str, float]:
    """Return the seconds of each selected case, measured in a new process."""
    with start_worker() as worker:
        names = filter(is_selected, worker.list_cases())
        return {name: worker.measure_case(name, TIMING_COUNT) for name in names}


def print_verdict(ratios: dict[str, float], slower: list[str]) -> None:
    for name in slower:
        print(f"SLOWER by {ratios[name] - 1:.0%}: {name}")
    print(
        f"{len(slower)} of {len(ratios)} cases are slower; the geometric mean of the time ratios "
        f"is {statistics.geometric_mean(ratios.values()):.2f}"
    )
