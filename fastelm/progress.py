"""Progress reporting: logged stage durations, and a progress bar for interactive sessions."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


@contextmanager
def log_duration(description: str) -> Iterator[None]:
    """Log `description` and the duration of the block at level INFO."""
    start = time.perf_counter()
    yield
    logger.info("%s: %.3f s", description, time.perf_counter() - start)


def is_interactive() -> bool:
    """Return whether stderr is a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


@contextmanager
def open_progress_bar(
    verbose: bool | str, label: str, total: int
) -> Iterator[Callable[[float | None], None]]:
    """Yield a function to call after each of `total` steps, with the error if it is known."""
    if not (is_interactive() if verbose == "auto" else verbose):
        yield lambda error: None
        return
    from tqdm import tqdm  # even a disabled bar starts a thread

    with tqdm(desc=label, total=total, leave=False) as bar:

        def report_step(error: float | None) -> None:
            if error is not None:
                bar.set_postfix_str(f"{error:.5g}", refresh=False)
            bar.update()

        yield report_step
