"""Row samples of a source, and reading a sample into memory.

Sampled rows keep their indices, and therefore their folds. A row's inclusion probability is
proportional to its weight, small segments are oversampled, and inverse-probability weights correct
for both.
"""

from typing import NamedTuple

import numpy as np

from fastelm.data.folds import FoldAssignment, compute_low_discrepancy, compute_segment_weights
from fastelm.data.source import LocalSource, RowSelection, Source
from fastelm.kernels.runtime.buffers import Floats, Integers


class RowSample(NamedTuple):
    """Dense rows in memory, in the order of their indices in the source."""

    X: Floats
    y: Floats  # (rows, targets)
    weights: Floats
    row_indices: Integers


def subsample_rows(
    selection: RowSelection, labels: Integers, rates: Floats, fraction: float, offset: float
) -> RowSelection:
    """Select each row with a probability of its weight times its segment's entry in `rates`."""
    indices: list[Integers] = [np.empty(0, np.intp)]
    weights = [np.empty(0)]
    for chunk in LocalSource([selection]).iterate_chunks():
        row_indices = chunk.row_indices
        sample_weight = 1.0 if chunk.weights is None else chunk.weights
        probabilities = sample_weight * rates[chunk.get_segments(labels)]
        uniform = compute_low_discrepancy(row_indices, 2**0.5 - 1, offset)
        drawn = np.flatnonzero(uniform < probabilities)
        indices.append(row_indices[drawn] - selection.start)
        sample_weight = np.broadcast_to(sample_weight, probabilities.shape)[drawn]
        weights.append(fraction * sample_weight / np.minimum(probabilities[drawn], 1.0))
    return selection._replace(indices=np.concatenate(indices), weights=np.concatenate(weights))


def sample_source(source: Source, folds: FoldAssignment, row_count: int, seed: int) -> Source:
    """Draw about `row_count` rows, stratified by segment; return `source` if it has no more."""
    if row_count >= source.row_count:
        return source
    weights = compute_segment_weights(source, folds)
    min_quota = max(row_count / (4 * folds.segment_count), 8)
    quotas = np.maximum(row_count * weights / weights.sum(), min_quota)
    rates = np.divide(quotas, weights, out=np.zeros_like(weights), where=weights > 0)
    offset, fraction = np.random.default_rng(seed).random(), row_count / source.row_count
    return source.map_selections(subsample_rows, folds.labels, rates, fraction, offset)


def select_rows(selection: RowSelection, row_indices: Integers) -> RowSelection:
    """Select those of the sorted `row_indices` that `selection` holds; in a sample, by position."""
    indices = row_indices - selection.start
    indices = indices[(indices >= 0) & (indices < selection.row_count)]
    weights = None if selection.weights is None else selection.weights[indices]
    indices = indices if selection.indices is None else selection.indices[indices]
    return selection._replace(indices=indices, weights=weights)


def read_shard_rows(shard: LocalSource) -> list[RowSample]:
    samples = []
    for chunk in shard.iterate_chunks():
        X, y, weights = chunk.read()
        sample = RowSample(X, y, np.ones(len(X)) if weights is None else weights, chunk.row_indices)
        samples.append(sample)
    return samples


def gather_rows(source: Source, row_indices: Integers | None = None) -> RowSample:
    """Read the rows of positive weight into memory: all, or those at the sorted `row_indices`."""
    if row_indices is not None:
        source = source.map_selections(select_rows, row_indices)
    samples = sorted(source.sum_shards(read_shard_rows), key=lambda sample: sample.row_indices[0])
    arrays = samples[0] if len(samples) == 1 else map(np.concatenate, zip(*samples, strict=True))
    sample = RowSample(*arrays)
    is_weighted = sample.weights > 0
    return sample if is_weighted.all() else RowSample(*(array[is_weighted] for array in sample))


def gather_spaced_rows(source: Source, max_count: int) -> RowSample:
    """Read at most `max_count` evenly spaced rows into memory."""
    if source.row_count <= max_count:
        return gather_rows(source)
    return gather_rows(source, np.arange(max_count) * source.row_count // max_count)
