"""Training rows of a switching model: all rows in blocks, or a sample in memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastelm.data.source import LocalSource, RowSelection
from fastelm.kernels.fcr.mixture import compute_linear_outputs
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.staging.blocks import Scaling
from fastelm.kernels.staging.row_tiles import RawRows


def is_kernel_input(X: Any) -> bool:
    """Return whether the kernels can read X in place."""
    return isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64) and X.flags.aligned


class FullRows:
    """All rows of a selection, which the kernels standardize tile by tile."""

    def __init__(self, selection: RowSelection, scaling: Scaling) -> None:
        self.selection, self.source = selection, LocalSource([selection])
        self.scaling, self.row_count, weights = scaling, selection.row_count, selection.weights
        self.total_weight = float(self.row_count if weights is None else weights.sum())

    def iterate_blocks(self) -> Iterator[RawRows]:
        """Yield the rows: as one block if X needs no conversion, since that takes one launch."""
        X, y, weights, _, _, feature_bounds = self.selection
        if feature_bounds is None and is_kernel_input(X):
            yield RawRows.from_arrays(X, y, weights, self.scaling)
            return
        for chunk in self.source.iterate_chunks():
            yield RawRows.from_arrays(*chunk.read(), self.scaling)

    def read_sample(self, selection: RowSelection) -> SampledRows:
        """Read and standardize a subset of these rows, and rescale its weights to their total."""
        (mean, scale), n, d = self.scaling, selection.row_count, self.source.feature_count
        X, y, start = np.empty((n, d)), np.empty((n, 1)), 0
        for chunk in LocalSource([selection]).iterate_chunks():
            chunk_X, chunk_y, _ = chunk.read()
            rows = slice(start, start := start + len(chunk_y))
            np.subtract(chunk_X, mean[:d], out=X[rows])
            np.subtract(chunk_y, mean[d:], out=y[rows])
        X *= 1 / scale[:d]
        weights = np.ones(n) if selection.weights is None else selection.weights
        weights = weights * (self.total_weight / weights.sum())
        return SampledRows.from_arrays(X, y / scale[d:], weights)


class SampledRows(NamedTuple):
    """Standardized, weighted rows in memory."""

    raw: RawRows
    total_weight: float

    @classmethod
    def from_arrays(cls, X: Floats, y: Floats, weights: Floats) -> SampledRows:
        return cls(RawRows.from_arrays(X, y, weights), float(weights.sum()))

    @property
    def row_count(self) -> int:
        return len(self.raw.X)

    @property
    def column_count(self) -> int:
        """The number of columns of [y, 1, x]."""
        return self.raw.X.shape[1] + 2

    def iterate_blocks(self) -> list[RawRows]:
        return [self.raw]

    def select(self, rows: Integers | Floats) -> SampledRows:
        """Copy the rows at these indices, or where this mask is true."""
        return SampledRows.from_arrays(*(array[rows] for array in self.raw[:3]))

    def replace_weights(self, weights: Floats) -> SampledRows:
        return SampledRows.from_arrays(self.raw.X, self.raw.y, weights)

    def draw_sample(self, row_count: int, rng: np.random.Generator) -> SampledRows:
        """Draw about `row_count` rows with the same total weight."""
        X, y, weights, _, indices, _ = subsample_rows(RowSelection(*self.raw[:3]), row_count, rng)
        assert weights is not None
        weights = weights * (self.total_weight / weights.sum())
        return SampledRows.from_arrays(X[indices], y[indices], weights)

    def compute_residuals(self, coefficients: Floats) -> Floats:
        """Return y - ŷ, of shape (row, model)."""
        fitted = np.empty((self.row_count, len(coefficients)))
        compute_linear_outputs(self.raw.X, coefficients, fitted)
        return np.subtract(self.raw.y, fitted, out=fitted)


def subsample_rows(
    selection: RowSelection, row_count: int, rng: np.random.Generator
) -> RowSelection:
    """Draw one row from each of `row_count` strata, with importance weights, or keep all rows.

    `fastelm.data.sampling` reads every row on one thread, which takes longer than an iteration.
    """
    if selection.weights is not None and count_weighted_rows(selection) <= row_count:
        indices = np.flatnonzero(selection.weights)
        return selection._replace(indices=indices, weights=selection.weights[indices])
    if selection.row_count <= row_count:
        return selection
    quantiles = (np.arange(row_count) + rng.random(row_count)) / row_count
    if selection.weights is None:
        positions = np.minimum(selection.row_count * quantiles, selection.row_count - 1)
        indices = positions.astype(np.intp)
        return selection._replace(indices=indices, weights=np.ones(row_count))
    # Half of the probability is uniform, so that a few large weights cannot fill the sample.
    probabilities = selection.weights / selection.weights.sum() + (
        selection.weights > 0
    ) / count_weighted_rows(selection)
    indices, counts = np.unique(
        select_rows_by_quantile(probabilities, quantiles), return_counts=True
    )
    return selection._replace(
        indices=indices, weights=counts * selection.weights[indices] / probabilities[indices]
    )


def select_rows_by_quantile(weights: Floats, quantiles: Floats) -> Integers:
    """Return the row indices at these quantiles of the cumulative weight."""
    bounds = np.cumsum(weights)
    return np.searchsorted(bounds, bounds[-1] * quantiles)


def count_weighted_rows(selection: RowSelection) -> int:
    """Return the number of rows with a nonzero weight."""
    return (
        selection.row_count
        if selection.weights is None
        else int(np.count_nonzero(selection.weights))
    )
