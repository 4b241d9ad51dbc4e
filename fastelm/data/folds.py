"""Any validation scheme, reduced to disjoint row segments and each fold's use of them."""

from collections.abc import Iterable
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastelm.data.source import LocalSource, Source
from fastelm.kernels.elm.fitness import FoldMatrices
from fastelm.kernels.runtime.buffers import Floats, Integers

PERIOD = 8191  # rows after which interleaved labels repeat
MAX_FOLD_COUNT = 500  # each fold costs every particle a Cholesky solve
MAX_SEGMENT_COUNT = 40  # each costs a Gram matrix, and overlapping splits double their number
MIN_VALIDATION_FRACTION = 0.15
TRAIN, VALIDATION, UNUSED = range(3)


class FoldAssignment(NamedTuple):
    """Folds that share one partition of the rows into segments."""

    labels: Integers  # each row's segment; they repeat if there are more rows
    fold_matrices: FoldMatrices

    @property
    def segment_count(self) -> int:
        return self.fold_matrices.train.shape[1]


@lru_cache(maxsize=16)
def build_k_fold(fold_count: int) -> FoldAssignment:
    """Interleave the folds, in a random order within each run of `fold_count` consecutive rows.

    Neither sorted nor periodic rows bias a fold.
    """
    runs = np.tile(np.arange(fold_count, dtype=np.int32), (PERIOD // fold_count | 1, 1))
    labels = np.random.default_rng(0).permuted(runs, axis=1).ravel()
    return FoldAssignment(labels, FoldMatrices.k_fold(fold_count, fold_count))


def build_holdout(is_validation: Floats) -> FoldAssignment:
    """Build one fold that validates on the rows where `is_validation` is true."""
    fold_matrices = FoldMatrices(np.eye(1, 2, TRAIN), np.eye(1, 2, VALIDATION))
    return FoldAssignment(is_validation.astype(np.uint8), fold_matrices)


def compute_low_discrepancy(indices: Integers, step: float, offset: float = 0.0) -> Floats:
    """Map `indices` to [0, 1). Any run of them is spread evenly if `step` is irrational."""
    values = indices * step + offset
    return values - np.floor(values)


def check_fold_count(fold_count: float) -> None:
    if fold_count > MAX_FOLD_COUNT:
        raise ValueError(
            f"cv gives more than the maximum of {MAX_FOLD_COUNT} folds. Use 5 to 20 folds: "
            "they validate nearly as precisely as leave-one-out."
        )


def build_folds_from_number(cv: Any, row_count: int) -> FoldAssignment:
    """Build `cv` interleaved folds or, if `cv` is a fraction, a hold-out of that size."""
    if row_count < max(cv, 2):
        raise ValueError(f"cv={cv} needs more rows than n_samples={row_count}")
    check_fold_count(cv)
    if isinstance(cv, Integral):
        return build_k_fold(int(cv))
    return build_holdout(compute_low_discrepancy(np.arange(PERIOD), (5**0.5 - 1) / 2) < cv)


def partition_k_fold(folds: FoldAssignment) -> list[FoldAssignment]:
    """Divide many folds among assignments of at most `MAX_SEGMENT_COUNT` segments.

    A fold's training Gram matrix is a sum over the segments, so k folds of k segments cost k².
    """
    if (fold_count := folds.segment_count) <= MAX_SEGMENT_COUNT:
        return [folds]
    assignments = []
    for start in range(0, fold_count, MAX_SEGMENT_COUNT - 1):
        count = min(MAX_SEGMENT_COUNT - 1, fold_count - start)
        offsets = folds.labels.astype(np.int32) - start
        labels = np.where((offsets >= 0) & (offsets < count), offsets, count).astype(np.uint8)
        assignments.append(FoldAssignment(labels, FoldMatrices.k_fold(count, count + 1)))
    return assignments


def build_folds_from_splits(splits: Iterable[Any], row_count: int) -> list[FoldAssignment]:
    """Convert (train, validation) pairs of row indices to as few fold assignments as possible."""
    no_folds = FoldMatrices(np.empty((0, 1)), np.empty((0, 1)))
    empty = FoldAssignment(np.zeros(row_count, np.uint8), no_folds)
    fold_assignments = [empty]
    for fold_count, split in enumerate(splits, 1):
        check_fold_count(fold_count)
        counts = [np.bincount(np.arange(row_count)[rows], minlength=row_count) for rows in split]
        extended = append_split(fold_assignments[-1], *counts)
        if extended.segment_count > MAX_SEGMENT_COUNT and fold_assignments[-1] is not empty:
            fold_assignments.append(append_split(empty, *counts))
        else:
            fold_assignments[-1] = extended
    if fold_assignments[0] is empty:
        raise ValueError("cv gave no splits")
    return fold_assignments


def append_split(
    folds: FoldAssignment, train_counts: Integers, validation_counts: Integers
) -> FoldAssignment:
    """Add a fold, and subdivide the segments so that it uses all rows of a segment equally."""
    shape = (folds.segment_count, int(train_counts.max()) + 1, int(validation_counts.max()) + 1)
    keys = np.ravel_multi_index((folds.labels, train_counts, validation_counts), shape)
    is_present = np.bincount(keys) > 0
    parents, *new_rows = np.unravel_index(np.flatnonzero(is_present), shape)
    segments = (np.cumsum(is_present) - 1).astype(np.min_scalar_type(len(parents)))
    pairs = zip(folds.fold_matrices, new_rows, strict=True)
    matrices = (np.vstack([matrix.take(parents, axis=1), row]) for matrix, row in pairs)
    return FoldAssignment(segments[keys], FoldMatrices(*matrices))


def compute_shard_segment_weights(
    shard: LocalSource, labels: Integers, segment_count: int
) -> Floats:
    chunk_weights = (
        np.bincount(chunk.get_segments(labels), chunk.weights, segment_count)
        for chunk in shard.iterate_chunks()
    )
    return sum(chunk_weights, np.zeros(segment_count))


def compute_segment_weights(source: Source, folds: FoldAssignment) -> Floats:
    """Sum the sample weights in each segment."""
    return source.sum_shards(compute_shard_segment_weights, folds.labels, folds.segment_count)


def drop_empty_folds(
    source: Source, fold_assignments: list[FoldAssignment]
) -> list[FoldAssignment]:
    """Remove the folds whose training rows or validation rows have no weight.

    The assignment with the most folds comes last: α and the polish are validated on that one.
    """
    remaining = []
    for folds in fold_assignments:
        weights, (train, validate) = compute_segment_weights(source, folds), folds.fold_matrices
        is_usable = (train * weights).any(axis=1) & (validate * weights).any(axis=1)
        if is_usable.any():
            fold_matrices = FoldMatrices(train[is_usable], validate[is_usable])
            remaining.append(folds._replace(fold_matrices=fold_matrices))
    if not remaining:
        raise ValueError("cv leaves no fold with weighted rows both to train and to validate on")
    return sorted(remaining, key=lambda folds: len(folds.fold_matrices.train))


def build_single_split(folds: FoldAssignment, weights: Floats, fold_offset: int) -> FoldAssignment:
    """Build one TRAIN and VALIDATION split from the fold at `fold_offset` before the last.

    Earlier folds are merged into a small one. A segment that any merged fold does not train on is
    excluded from TRAIN, which keeps groups apart and future rows out of training. `weights` has
    the weight of each segment.
    """
    train, validate = folds.fold_matrices
    is_train, is_validation = np.ones(len(weights), bool), np.zeros(len(weights), bool)
    for fold in np.roll(np.arange(len(train))[::-1], -fold_offset):
        remains_train = is_train & (train[fold] > 0)
        is_sufficient = weights[is_validation].sum() >= MIN_VALIDATION_FRACTION * weights.sum()
        is_train_too_small = weights[remains_train].sum() < weights.sum() / 2
        if is_validation.any() and (is_sufficient or is_train_too_small):
            break
        is_train, is_validation = remains_train, is_validation | (validate[fold] > 0)
    if not weights[is_validation & ~is_train].any():  # the splitter validates on its training rows
        return build_single_split(build_k_fold(5), np.ones(5), fold_offset)
    segments = np.select([is_train, is_validation], [TRAIN, VALIDATION], UNUSED).astype(np.uint8)
    fold_matrices = FoldMatrices(np.eye(1, 3, TRAIN), np.eye(1, 3, VALIDATION))
    return FoldAssignment(segments[folds.labels], fold_matrices)
