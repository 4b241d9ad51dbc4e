"""Tables whose columns are NumPy arrays."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastelm.tabular.cells import Batch
from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.readers.base import ReadOptions, TableReader

BATCH_CELLS = 1 << 17  # the columns are strided, so a batch must fit in the cache


class ArrayTable(TableReader):
    """Base class of the readers that hold one array for each column."""

    def set_columns(self, names: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
        """Store 1-D `arrays` of equal length under `names`."""
        self.columns = deduplicate_names(names)
        self._arrays = dict(zip(self.columns, arrays, strict=True))
        self._row_count = len(arrays[0]) if len(arrays) else 0

    def iterate_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        step = self.get_batch_row_count(BATCH_CELLS)
        for start in range(0, self._row_count, step):
            stop = min(start + step, self._row_count)
            cells = {}
            for name in columns:
                values = self._arrays[name][start:stop]
                cells[name] = pa.array(np.array(values, dtype=values.dtype.newbyteorder("=")))
            yield Batch(cells, range(start + 1, stop + 1), self.notation)


class NpyTable(ArrayTable):
    """A memory-mapped .npy file that holds a vector, a matrix or a structured array."""

    format_description = "NumPy array"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise ValueError(f"{path} is not a complete .npy file of numbers: {error}") from error
        names = array.dtype.names
        if array.ndim not in ((1,) if names else (1, 2)):
            raise ValueError(f"{path} has shape {array.shape}, which is not rows by columns")
        arrays = [array[name] for name in names] if names else list(np.atleast_2d(array.T))
        if any(column.dtype.kind in "cV" or column.ndim > 1 for column in arrays):
            raise ValueError(f"{path} holds {array.dtype}, not real numbers or text")
        self.has_header = bool(names)
        self.set_columns(names or [""] * len(arrays), arrays)
