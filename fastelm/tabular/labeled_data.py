"""A feature matrix with its targets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

BLOCK_ROWS = 1 << 18


@dataclass(frozen=True)
class LabeledData:
    """Rows of inputs with their targets, in memory or memory-mapped.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,) or (n_samples, n_targets)

    Examples
    --------
    >>> LabeledData(np.zeros((6, 2)), np.arange(6)).subsample(3).y
    array([0, 2, 4])
    """

    X: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | np.ndarray) -> LabeledData:
        return LabeledData(self.X[index], self.y[index])

    def iterate_blocks(self) -> Iterator[LabeledData]:
        """Yield consecutive blocks of at most `BLOCK_ROWS` rows."""
        return (self[start : start + BLOCK_ROWS] for start in range(0, len(self), BLOCK_ROWS))

    def subsample(self, max_row_count: int) -> LabeledData:
        """Return at most `max_row_count` evenly spaced rows."""
        return self[:: max(1, -(-len(self) // max_row_count))]
