"""Grouping of rows with equal features, so that validation does not reward memorizing them.

Replicated measurements, bootstraps and oversampling produce such rows. Rows that coincide because
every feature has few levels are not grouped: new rows will repeat them too.
"""

from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from fastelm.data.sampling import gather_rows
from fastelm.data.serial_dependence import count_levels
from fastelm.data.source import LocalSource, Source
from fastelm.kernels.runtime.buffers import Floats, Integers

MIN_GROUP_COUNT = 10
MAX_GRID_LEVELS = 16  # a feature with more distinct values counts as continuous
GRID_SAMPLE_SIZE = 1024
SCREENING_COLUMN_COUNT = 16  # rows that differ in these columns need no hash of the others


@lru_cache(maxsize=4)
def draw_hash_multipliers(count: int) -> Integers:
    return np.random.default_rng(0).integers(1 << 64, size=count, dtype=np.uint64) | 1


def compute_fingerprints(X: Floats) -> Integers:
    """Hash each row of X to 64 bits."""
    bits = np.add(X, 0.0, dtype=np.float64).view(np.uint64)  # the addition turns -0.0 into 0.0
    bits ^= bits >> 32
    return bits @ draw_hash_multipliers(X.shape[1])


def compute_shard_fingerprints(shard: LocalSource, step: int) -> list[tuple[int, Integers]]:
    chunks = shard.iterate_chunks()
    return [
        (chunk.row_indices[0], compute_fingerprints(chunk.read()[0][:, ::step])) for chunk in chunks
    ]


def is_coarse_grid(distinct_rows: Floats, group_count: int) -> bool:
    """Return whether the features have so few levels that independent rows would coincide."""
    level_counts = count_levels(distinct_rows)
    has_few_cells = np.log(level_counts).sum() <= 2 * np.log(group_count)
    return bool(has_few_cells and level_counts.max() <= MAX_GRID_LEVELS)


def find_source_groups(source: Source) -> Integers | None:
    """Apply `find_duplicate_groups` to the features of `source`."""
    for step in dict.fromkeys([source.feature_count // SCREENING_COLUMN_COUNT or 1, 1]):
        chunks = sorted(source.sum_shards(compute_shard_fingerprints, step), key=itemgetter(0))
        fingerprints = np.concatenate([chunk[1] for chunk in chunks])
        group_count = 1 + int(np.count_nonzero(np.diff(np.sort(fingerprints))))
        if group_count == source.row_count:
            return None
    if group_count < MIN_GROUP_COUNT:
        return None
    _, first_indices, groups = np.unique(fingerprints, return_index=True, return_inverse=True)
    sample = gather_rows(source, np.sort(first_indices[:GRID_SAMPLE_SIZE]))
    if is_coarse_grid(sample.X, group_count):
        return None
    return first_indices.argsort().argsort()[groups]


def find_duplicate_groups(X: Any) -> Integers | None:
    """Label the rows of X so that rows with equal features have equal labels.

    Parameters
    ----------
    X : array, memory map or CSR matrix of shape (n, d)
        The features. NaN equals NaN.

    Returns
    -------
    ndarray of shape (n,) or None
        Group indices, in order of first appearance. None if the rows should stay ungrouped: all
        are distinct, fewer than 10 are, or the features form a coarse grid.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(20, 3))
    >>> find_duplicate_groups(X.repeat(2, axis=0))[:6]
    array([0, 0, 1, 1, 2, 2])
    >>> find_duplicate_groups(X) is None
    True
    """
    return find_source_groups(LocalSource.from_arrays(X, np.empty((X.shape[0], 0))))
