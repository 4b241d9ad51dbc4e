"""The user's rows, read a block at a time: arrays, memory maps and sparse matrices.

`Source` abstracts over local and distributed rows. The algorithms use no other interface.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastelm.kernels.runtime.buffers import Floats, Integers, convert_to_float
from fastelm.kernels.staging.blocks import (
    Block,
    Extent,
    Quantization,
    Rows,
    Scaling,
    StagedRows,
    split_into_blocks,
    stage_block,
)

Total = TypeVar("Total")


def convert_to_dense(X: Any) -> Floats:
    """Convert an array or a sparse matrix to a floating-point array."""
    return convert_to_float(X if isinstance(X, np.ndarray) else X.toarray())


class RowSelection(NamedTuple):
    """A view of the rows of X and y, indexed from `start`; with `indices`, only of those rows."""

    X: Any
    y: Floats  # (rows, targets)
    weights: Floats | None  # one for each selected row
    start: int = 0
    indices: Integers | None = None
    feature_bounds: Floats | None = None  # (2, features); X is clipped to them as it is read

    @property
    def row_count(self) -> int:
        return len(self.y if self.indices is None else self.indices)


class Chunk(NamedTuple):
    """One block of a selection. Its rows are read on demand."""

    selection: RowSelection
    rows: slice | Integers
    weights: Floats | None

    def read(self) -> tuple[Floats, Floats, Floats | None]:
        """Return the dense X, y and the sample weights."""
        X, bounds = convert_to_dense(self.selection.X[self.rows]), self.selection.feature_bounds
        return X if bounds is None else X.clip(*bounds), self.selection.y[self.rows], self.weights

    @property
    def row_indices(self) -> Integers:
        if isinstance(self.rows, slice):
            return np.arange(
                self.selection.start + self.rows.start, self.selection.start + self.rows.stop
            )
        return self.selection.start + self.rows

    def get_segments(self, labels: Integers) -> Integers:
        """Return each row's entry in `labels`, which repeat if there are more rows than labels."""
        if not isinstance(self.rows, slice):
            return labels[self.row_indices % len(labels)]
        start = (self.selection.start + self.rows.start) % len(labels)
        stop = start + self.rows.stop - self.rows.start
        if stop > len(labels):
            labels = np.tile(labels, stop // len(labels) + 1)
        return labels[start:stop]


class Source(Protocol):
    """Unscaled rows [X, y] with sample weights, in this process or on a cluster."""

    row_count: int
    feature_count: int
    target_count: int

    def sum_shards(self, function: Callable[..., Total], *args: Any) -> Total:
        """Return the sum of `function(shard, *args)` over the shards, each a `LocalSource`."""

    def map_selections(self, function: Callable[..., RowSelection], *args: Any) -> Source:
        """Return a source in which `function(selection, *args)` replaces each selection."""

    def concatenate_sources(self, other: Any) -> Source:
        """Return these rows, followed by those of `other`, a source of the same type."""

    def stage_rows(
        self,
        scaling: Scaling,
        labels: Integers,
        segment_count: int,
        dtype: DTypeLike,
        quantization: Quantization | None = None,
        max_cached_bytes: int = 0,
    ) -> Rows:
        """Return the rows in the kernels' layout, cached if they fit in `max_cached_bytes`."""


class LocalSource:
    """A `Source` in this process."""

    def __init__(self, selections: Sequence[RowSelection]) -> None:
        self.selections = selections
        self.row_count = sum(selection.row_count for selection in selections)
        self.feature_count, self.target_count = selections[0].X.shape[1], selections[0].y.shape[1]

    @classmethod
    def from_arrays(cls, X: Any, y: Floats, weights: Floats | None = None) -> LocalSource:
        """Wrap X and y, of shape (n,) or (n, targets), without a copy or a check."""
        return cls([RowSelection(X, y[:, np.newaxis] if y.ndim == 1 else y, weights)])

    def iterate_chunks(self) -> Iterator[Chunk]:
        """Yield the rows in order, in chunks that fit in the last-level cache."""
        column_count = self.feature_count + self.target_count + 3
        for selection in self.selections:
            indices, weights = selection.indices, selection.weights
            for block in split_into_blocks(selection.row_count, column_count):
                rows = block if indices is None else indices[block]
                yield Chunk(selection, rows, None if weights is None else weights[block])

    def sum_shards(self, function: Callable[..., Total], *args: Any) -> Total:
        return function(self, *args)

    def map_selections(self, function: Callable[..., RowSelection], *args: Any) -> LocalSource:
        return LocalSource([function(selection, *args) for selection in self.selections])

    def concatenate_sources(self, other: LocalSource) -> LocalSource:
        appended = [
            selection._replace(start=self.row_count + selection.start)
            for selection in other.selections
        ]
        return LocalSource([*self.selections, *appended])

    def stage_rows(
        self,
        scaling: Scaling,
        labels: Integers,
        segment_count: int,
        dtype: DTypeLike,
        quantization: Quantization | None = None,
        max_cached_bytes: int = 0,
    ) -> StagedRows:
        def iterate_blocks() -> Iterator[Block]:
            for chunk in self.iterate_chunks():
                yield stage_block(
                    *chunk.read(), chunk.get_segments(labels), segment_count, scaling, dtype
                )

        rows = StagedRows(
            iterate_blocks, Extent(self.row_count, self.target_count, np.dtype(dtype), quantization)
        )
        return (
            rows.cache_blocks() if compute_staged_bytes(self, dtype) <= max_cached_bytes else rows
        )


def compute_staged_bytes(source: Source, dtype: DTypeLike) -> int:
    return (
        source.row_count
        * (source.feature_count + source.target_count + 3)
        * np.dtype(dtype).itemsize
    )


def check_lengths(row_count: int, name: str, length: int) -> None:
    if length != row_count:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {row_count} and {length} rows"
        )
