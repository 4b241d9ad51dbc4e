"""Reference column moments and staging."""

import numpy as np

from fastelm.reference.linalg import Array


def compute_moments(X: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Return the weighted mean and variance of each column."""
    mean = np.average(X, axis=0, weights=weights)
    return mean, np.average((X - mean) ** 2, axis=0, weights=weights)


def stage_block(
    X: Array, y: Array, weights: Array, labels: Array, segment_count: int, mean: Array, scale: Array
) -> tuple[Array, Array, Array]:
    """Return standardized [x, 1, ‖x‖²] and √w·[y, 1], sorted by label, and the segment bounds."""
    order, ones = np.argsort(labels, kind="stable"), np.ones(len(X))
    X, y = np.hsplit((np.hstack([X, y]) - mean) / scale, [X.shape[1]])
    inputs = np.column_stack([X, ones, (X**2).sum(axis=1)])
    targets = np.sqrt(weights)[:, np.newaxis] * np.column_stack([y, ones])
    return inputs[order], targets[order], labels[order].searchsorted(np.arange(segment_count + 1))
