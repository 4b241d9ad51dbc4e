"""Random inputs for the kernel tests."""

import numpy as np

from fastelm.kernels.staging.blocks import Extent, Scaling, StagedRows, stage_block


def draw_problem(rng, row_count, feature_count, n_hidden, target_count):
    """Return X, y, the row weights, and a hidden layer: W above b."""
    X, y = (rng.normal(size=(row_count, width)) for width in (feature_count, target_count))
    return X, y, rng.uniform(0.1, 2, row_count), rng.uniform(-1, 1, (feature_count + 1, n_hidden))


def stage_rows(X, y, weights, labels=None, dtype=np.float64, quantization=None, block_count=1):
    """Stage unscaled rows, by default in one segment."""
    labels = np.zeros(len(X), int) if labels is None else labels
    column_count = X.shape[1] + y.shape[1]
    identity = Scaling(np.zeros(column_count), np.ones(column_count))
    blocks = [
        stage_block(
            X[rows], y[rows], weights[rows], labels[rows], labels.max() + 1, identity, dtype
        )
        for rows in np.array_split(np.arange(len(X)), block_count)
    ]
    return StagedRows(blocks.__iter__, Extent(len(X), y.shape[1], np.dtype(dtype), quantization))
