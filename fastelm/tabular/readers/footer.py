"""Removal of a table's final rows that are empty or hold summary statistics."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastelm.tabular.cells import Batch
from fastelm.tabular.notation import match_pattern, match_tokens
from fastelm.tabular.readers.layout import is_number

SUMMARY_LABEL_PATTERN = (
    r"(?i)^\s*((grand )?totals?|sum|count|average|avg|mean|median|(min|max)(imum)?|variance"
    r"|s\.?d|st(an)?d(ard)?\.? ?(dev(iation)?)?|stdev|summe|gesamt|mittelwert"
    r"|[合总總][计計]|平均值?|标准差|最[大小]值)\.?\s*[:：]?\s*$"
)
# These labels are also names and codes, so the row's values must confirm them.
AMBIGUOUS_STATISTICS: dict[str, Callable[..., float]] = {
    "sd": np.std,
    "std": np.std,
    "min": np.min,
    "max": np.max,
}


def remove_footer(
    batches: Iterator[Batch],
    has_numeric_first_column: bool,
    keep_summary_rows: bool,
    add_note: Callable[[str], None],
) -> Iterator[Batch]:
    """Remove the final rows that are empty, or labeled as a statistic in the first column.

    A label that occurs more than once is a category, and its rows are data.

    Parameters
    ----------
    batches : iterator of Batch
    has_numeric_first_column : bool
        Whether a label in the first column can't be data.
    keep_summary_rows : bool
        If true, only empty rows are removed.
    add_note : callable
        Receives a message for each summary row.

    Yields
    ------
    Batch
    """
    pending: list[Batch] = []  # from the batch with the last row that is certainly data
    label_counts: Counter[str] = Counter()
    for batch in batches:
        labels = _get_labels(batch)
        if not (has_numeric_first_column and is_number(labels[-1].as_py())):  # else no footer here
            is_summary = match_pattern(labels, SUMMARY_LABEL_PATTERN)
            label_counts.update(labels.filter(is_summary).to_pylist())
        if _count_data_rows(batch, label_counts):
            yield from pending
            pending = []
        pending.append(batch)

    footer = _find_summary_rows(pending, [label for label, n in label_counts.items() if n == 1])
    if footer and not has_numeric_first_column:
        data = pending[0][: _count_data_rows(pending[0], footer)]
        if not any(_is_statistic(label, *row, data) for label, row in footer.items()):
            footer = {}
    outcome = "but was kept" if keep_summary_rows else "and was skipped"
    for label, (batch, index) in footer.items():
        add_note(f"row {batch.row_numbers[index]} sums up the data ({label!r}), {outcome}")
    if keep_summary_rows and footer:
        if has_numeric_first_column:  # the label replaces a number
            notation = pending[0].notation
            notation = replace(notation, missing=(*notation.missing, *footer))
            pending = [Batch(batch.columns, batch.row_numbers, notation) for batch in pending]
        footer = {}
    while pending:
        batch = pending.pop()
        if row_count := _count_data_rows(batch, footer):
            yield from (*pending, batch[:row_count])
            return


def _get_labels(batch: Batch) -> pa.Array:
    return next(iter(batch.columns.values()))


def _count_data_rows(batch: Batch, summary_labels: Collection[str]) -> int:
    """Count the rows up to the last that is neither empty nor has one of `summary_labels`."""
    labels, columns = _get_labels(batch), batch.columns.values()
    if labels[-1].as_py() not in summary_labels and any(c[-1].as_py().strip() for c in columns):
        return len(batch)
    is_filled = np.any([match_pattern(cells, r"\S") for cells in columns], axis=0)
    is_summary = np.array(match_tokens(labels, list(summary_labels)))
    return int(np.flatnonzero(is_filled & ~is_summary).max(initial=-1)) + 1


def _find_summary_rows(batches: list[Batch], labels: list[str]) -> dict[str, tuple[Batch, int]]:
    """Find the batch and the index of each of `labels` that is below the last data row."""
    rows: dict[str, tuple[Batch, int]] = {}
    for batch in batches if labels else ():
        if start := _count_data_rows(batch, labels):
            rows = {}
        for index, label in enumerate(_get_labels(batch)[start:].to_pylist(), start):
            if label in labels:
                rows[label] = batch, index
    return rows


def _is_statistic(label: str, batch: Batch, index: int, data: Batch) -> bool:
    """Return whether a row's label is unambiguous, or its numbers are that statistic of `data`."""
    statistic = AMBIGUOUS_STATISTICS.get(label.strip().lower())
    if statistic is None:
        return True
    for name in batch.columns:
        value, values = batch.parse_numbers(name).values[index], data.parse_numbers(name).values
        values = values[np.isfinite(values)]
        if len(values) and abs(value - statistic(values)) > 0.1 * np.std(values):
            return False
    return True
