"""The folds for a numeric `cv`, selected to match the dependence between the rows."""

from numbers import Integral
from typing import Any, Literal

import numpy as np

from fastelm.data.duplicates import find_source_groups
from fastelm.data.folds import FoldAssignment, build_folds_from_number, build_k_fold
from fastelm.data.serial_dependence import detect_source_dependence
from fastelm.data.source import Source
from fastelm.kernels.runtime.buffers import Integers

type FoldStrategy = Literal["interleaved", "grouped", "contiguous", "splitter", "external"]

DEFAULT_FOLD_COUNT = 5
MAX_ROWS_PER_PARAMETER = 100  # with more, a model cannot memorize rows and they stay ungrouped


def find_memorizable_groups(
    source: Source, folds: FoldAssignment, parameter_count: float
) -> Integers | None:
    """Return the groups of duplicate rows, if the model can memorize them and they fill `folds`."""
    if source.row_count > MAX_ROWS_PER_PARAMETER * parameter_count:
        return None
    groups = find_source_groups(source)
    return groups if groups is not None and groups.max() >= folds.segment_count else None


def assign_groups(folds: FoldAssignment, groups: Integers | None) -> FoldAssignment:
    """Assign group i to the segment that `folds` gives row i."""
    if groups is None:
        return folds
    return folds._replace(labels=folds.labels[groups % len(folds.labels)])


def build_contiguous_labels(cv: float, row_count: int) -> Integers:
    """Label `cv` consecutive blocks of rows or, if `cv` is a fraction, hold out the last rows."""
    if isinstance(cv, Integral):
        bounds = np.arange(int(cv) + 1) * row_count // int(cv)
    else:
        bounds = np.array([0, np.clip(round((1 - cv) * row_count), 1, row_count - 1), row_count])
    labels = np.arange(len(bounds) - 1, dtype=np.min_scalar_type(len(bounds)))
    return labels.repeat(np.diff(bounds))


def select_folds(
    source: Source, cv: Any, parameter_count: float = np.inf
) -> tuple[FoldAssignment, FoldStrategy]:
    """Build folds that validate on rows as unfamiliar as new rows will be.

    Parameters
    ----------
    source : Source
        The rows, in their original order.
    cv : int or float
        The number of folds, or the fraction of the rows to hold out.
    parameter_count : float, default=inf
        The model's number of trained parameters, which bounds the rows that it can memorize.

    Returns
    -------
    folds : FoldAssignment
        Rows with equal features share a fold.
    strategy : {"interleaved", "grouped", "contiguous"}
        "contiguous" if the rows are serially dependent, else "grouped" if some have equal features.

    Examples
    --------
    >>> from fastelm.data.source import LocalSource
    >>> walks = np.random.default_rng(0).normal(size=(500, 4)).cumsum(axis=0)
    >>> folds, strategy = select_folds(LocalSource.from_arrays(walks[:, :3], walks[:, 3]), 5)
    >>> strategy, folds.labels[::100].tolist()
    ('contiguous', [0, 1, 2, 3, 4])
    """
    folds = build_folds_from_number(cv, source.row_count)
    groups = find_memorizable_groups(source, folds, parameter_count)
    if not detect_source_dependence(source):
        return assign_groups(folds, groups), "interleaved" if groups is None else "grouped"
    labels = build_contiguous_labels(cv, source.row_count if groups is None else groups.max() + 1)
    return assign_groups(folds._replace(labels=labels), groups), "contiguous"


def select_default_folds(
    source: Source, parameter_count: float
) -> tuple[FoldAssignment, FoldStrategy]:
    """Apply `select_folds` with `DEFAULT_FOLD_COUNT` folds; with fewer rows, return one fold."""
    if source.row_count < DEFAULT_FOLD_COUNT:
        return build_k_fold(1), "interleaved"
    return select_folds(source, DEFAULT_FOLD_COUNT, parameter_count)
