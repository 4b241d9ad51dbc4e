"""Assignment of rows to the training and the test set."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastelm.data.duplicates import find_duplicate_groups
from fastelm.data.serial_dependence import detect_serial_dependence, select_window_rows
from fastelm.tabular.dataset import Dataset

UNUSED, TRAIN, TEST = 0, 1, 2
MAX_GROUPED_CELLS = 1 << 24  # of a larger table, only the first SAMPLE_CELLS are inspected
SAMPLE_CELLS = 1 << 21


@dataclass(frozen=True)
class RowStructure:
    """What a split must respect.

    Attributes
    ----------
    strata : ndarray of shape (n_rows,)
        -1 for a row without a target, otherwise its class index or 0.
    groups : ndarray or None
        For the rows with a target, labels that are equal where the features are, in order of first
        appearance. None if there are no duplicates to group.
    is_serial : bool
        Whether consecutive rows depend on each other.
    """

    strata: np.ndarray
    groups: np.ndarray | None
    is_serial: bool


def inspect_rows(dataset: Dataset) -> RowStructure:
    """Find the strata, the duplicates and any serial dependence among the rows of `dataset`."""
    strata = dataset.compute_strata(dataset.table, dataset.targets)
    column_count = len(dataset.features) + len(dataset.targets)
    is_complete = len(strata) * column_count <= MAX_GROUPED_CELLS
    row_count = len(strata) if is_complete else min(len(strata), SAMPLE_CELLS // column_count + 1)
    X, y = _read_first_rows(dataset, row_count)
    if not (has_target := strata[:row_count] >= 0).all():
        X, y = X[has_target], y[has_target]
    if len(X) == 0:
        return RowStructure(strata, None, False)
    window_rows = select_window_rows(len(X), column_count)
    y = y[window_rows]
    if dataset.classes is not None:
        y = (y == np.unique(y)).astype(float)
    is_serial = detect_serial_dependence(X[window_rows], y)
    return RowStructure(strata, find_duplicate_groups(X) if is_complete else None, is_serial)


def _read_first_rows(dataset: Dataset, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features, with a label as its index and a missing value as NaN, and targets."""
    X = np.empty((row_count, len(dataset.features)), order="F")
    y = np.empty((row_count, len(dataset.targets)))
    labels = dict.fromkeys(dataset.features, pa.array([], pa.string()))
    start = 0
    for batch in dataset.table.iterate_batches([*dataset.features, *dataset.targets]):
        if len(batch) > row_count - start:
            batch = batch[: row_count - start]
        rows = slice(start, start := start + len(batch))
        y[rows] = dataset.encode_targets(batch, dataset.targets)
        for index, (name, column_type) in enumerate(dataset.features.items()):
            if column_type == "number":
                X[rows, index] = batch.get_numbers(name)
            else:
                texts = batch.get_texts(name)
                labels[name] = pc.unique(pa.concat_arrays([labels[name], texts]))
                X[rows, index] = pc.index_in(texts, labels[name])
        if start == row_count:
            break
    return X, y


def assign_split_roles(
    strata: np.ndarray, test_fraction: float, seed: int | None, groups: np.ndarray | None = None
) -> np.ndarray:
    """Assign `UNUSED`, `TRAIN` or `TEST` to each row.

    Parameters
    ----------
    strata : ndarray of shape (n_rows,)
        As in `RowStructure`.
    test_fraction : float
    seed : int or None
        The test rows are random within each stratum or, if None, the last ones.
    groups : ndarray, optional
        As in `RowStructure`. The rows of a group get the same role.

    Returns
    -------
    ndarray of shape (n_rows,)

    Examples
    --------
    >>> assign_split_roles(np.array([0, -1, 0, 0, 0]), 0.25, seed=None).tolist()
    [1, 0, 1, 1, 2]
    """
    roles = np.full(len(strata), UNUSED, np.int8)
    has_target = strata >= 0
    used_strata = np.zeros_like(strata[has_target]) if seed is None else strata[has_target]
    rng = None if seed is None else np.random.default_rng(seed)
    if groups is None:
        roles[has_target] = _assign_rows(used_strata, test_fraction, rng)
    else:
        roles[has_target] = _assign_groups(used_strata, groups, test_fraction, rng)
    return roles


def _assign_rows(
    strata: np.ndarray, test_fraction: float, rng: np.random.Generator | None
) -> np.ndarray:
    roles = np.empty(len(strata), np.int8)
    for stratum in range(strata.max(initial=0) + 1):
        is_member = strata == stratum
        row_count = np.count_nonzero(is_member)
        stratum_roles = np.full(row_count, TRAIN, np.int8)
        stratum_roles[max(1, row_count - round(test_fraction * row_count)) :] = TEST
        if rng:
            rng.shuffle(stratum_roles)
        roles[is_member] = stratum_roles
    return roles


def _assign_groups(
    strata: np.ndarray, groups: np.ndarray, test_fraction: float, rng: np.random.Generator | None
) -> np.ndarray:
    _, first_indices, sizes = np.unique(groups, return_index=True, return_counts=True)
    is_test = np.zeros(len(sizes), bool)
    for stratum in range(strata.max() + 1):
        members = np.flatnonzero(strata[first_indices] == stratum)
        test_row_count = round(test_fraction * sizes[members].sum())
        candidates = rng.permutation(members) if rng else members[::-1]
        candidates = candidates[sizes[candidates] < 2 * test_row_count]
        midpoints = sizes[candidates].cumsum() - sizes[candidates] / 2
        is_test[candidates[midpoints < test_row_count]] = True
    for stratum in np.setdiff1d(strata, strata[~is_test[groups]]):  # each class needs training rows
        is_test[groups[np.argmax(strata == stratum)]] = False
    return np.where(is_test[groups], TEST, TRAIN)
