"""Progress reporting and early termination: the progress bar, the callback and `max_time`."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fastelm.progress import open_progress_bar

logger = logging.getLogger(__name__)


class Progress(NamedTuple):
    """The argument of a search's `callback`.

    Attributes
    ----------
    stage : {"swarm", "polish"}
        The current stage.
    step : int
        The step index, from 0, which continues across both stages. In the swarm it is the
        iteration.
    error : float
        The lowest validation error of the stage so far, in the target's units.

    Examples
    --------
    >>> import numpy as np
    >>> from fastelm import PSOELMRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> model = PSOELMRegressor(5, callback=lambda progress: progress.step == 2, random_state=0)
    >>> len(model.fit(X, X[:, 0] ** 2).history_)
    3
    """

    stage: str
    step: int
    error: float


class Monitor:
    """Reports the steps of a search, and tracks whether it must stop.

    Parameters
    ----------
    callback, max_time, verbose
        The estimator parameters. `max_time` is measured from the construction of the monitor.
    """

    def __init__(
        self,
        callback: Callable[[Progress], object] | None,
        max_time: float | None,
        verbose: bool | str,
    ) -> None:
        self.callback, self.verbose = callback, verbose
        self.deadline = time.monotonic() + (math.inf if max_time is None else max_time)
        self.step, self.is_stop_requested = 0, False
        self.is_stage_interrupted = False

    @contextmanager
    def open_stage(
        self, name: str, step_count: int, time_fraction: float, error_scale: float
    ) -> Iterator[Callable[[float], bool]]:
        """Yield a function that reports the error of a step and returns whether to continue.

        The stage may use `time_fraction` of the remaining time. Reported errors are multiplied by
        `error_scale`.
        """
        now = time.monotonic()
        deadline = now + time_fraction * (self.deadline - now)
        self.is_stage_interrupted = False
        with open_progress_bar(self.verbose, name, step_count) as advance:

            def report_error(error: float) -> bool:
                progress = Progress(name, self.step, error_scale * error)
                logger.debug("%s step %d: validation error %.6g", *progress)
                advance(progress.error)
                if self.callback is not None and self.callback(progress):
                    self.is_stop_requested = True
                self.step += 1
                self.is_stage_interrupted = self.is_stop_requested or time.monotonic() >= deadline
                return not self.is_stage_interrupted

            yield report_error

    @property
    def is_finished(self) -> bool:
        return self.is_stop_requested or time.monotonic() >= self.deadline
