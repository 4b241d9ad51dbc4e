"""Text output for a terminal or a pipeline."""

import json
import logging
import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fastelm import __version__

# Library messages name an option as `name` or `name=value`. These are the equivalent flags.
FLAG_BY_OPTION = {
    "categorical": "--categorical",
    "classify": "--task classify",
    "date": "--date",
    "date_format": "--date-format",
    "decimal": "--decimal",
    "drop": "--drop",
    "encoding": "--encoding",
    "header": "--header",
    "missing": "--missing",
    "numeric": "--numeric",
    "separator": "--separator",
    "sheet": "--sheet",
    "target_file": "--target-file",
    "targets": "--target",
    "test_fraction": "--test-size",
    "variables": "--variable",
}
MAX_LISTED_NAMES = 30
OPTION_PATTERN = re.compile(rf"`({'|'.join(FLAG_BY_OPTION)})(?:=([^`]*))?`")


def format_option_names(message: str) -> str:
    """Replace each `name` or `name=value` in a library message with the command-line flag."""
    return OPTION_PATTERN.sub(
        lambda match: f"{FLAG_BY_OPTION[match[1]]} {match[2] or ''}".rstrip(), message
    )


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a column name cannot send terminal escape sequences."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def print_message(message: str) -> None:
    """Print `message` on stderr as one line, with flags in place of option names."""
    line = format_option_names(" ".join(message.splitlines()))
    print("fastelm:", escape_control_characters(line), file=sys.stderr)


def show_progress(message: str) -> None:
    """Print `message` on stderr if that is a terminal."""
    if sys.stderr.isatty():
        print_message(message)


@contextmanager
def show_log_records() -> Iterator[None]:
    """Print the records of the `fastelm` loggers on stderr, from level INFO up."""
    logger, handler = logging.getLogger("fastelm"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def format_number(value: float, digit_count: int = 4) -> str:
    """Format `value` with `digit_count` significant digits or more; "-" if it is not finite."""
    if not math.isfinite(value):
        return "-"
    if 10**digit_count - 0.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digit_count}g}".rstrip(".")


def format_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def print_table(rows: Sequence[Sequence[str]], text_column_count: int = 1) -> None:
    """Print aligned columns: the first `text_column_count` flush left, the others flush right."""
    rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(_measure_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _measure_width(cell))
            cells.append(cell + padding if index < text_column_count else padding + cell)
        print("  ".join(cells).rstrip())


def print_json(summary: dict[str, Any]) -> None:
    """Print `summary` and the package version as strict JSON: a non-finite number is null."""
    text = json.dumps({"version": __version__} | summary, default=lambda array: array.tolist())
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def _measure_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
