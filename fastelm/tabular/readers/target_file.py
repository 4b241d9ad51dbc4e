"""A table whose targets are in a second file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastelm.tabular.cells import Batch
from fastelm.tabular.readers.base import ReadOptions, TableReader


class JoinedTable(TableReader):
    """The columns of two tables side by side, row by row.

    A named column that both tables have is a key, and must be equal in every row.

    Parameters
    ----------
    inputs : TableReader
    target_path : Path
    options : ReadOptions
        Only `encoding`, `missing` and `decimal` apply to the target file.
    open_table : callable
    """

    def __init__(
        self,
        inputs: TableReader,
        target_path: Path,
        options: ReadOptions,
        open_table: Callable[[Path, ReadOptions], TableReader],
    ) -> None:
        super().__init__(inputs.path, options)
        inputs.cache_batches()
        row_count = sum(map(len, inputs.iterate_batches(inputs.columns[:1])))
        target_options = ReadOptions(
            decimal=options.decimal, encoding=options.encoding, missing=options.missing
        )
        targets = open_table(target_path, target_options)
        batch = targets.read_columns(targets.columns)
        if len(batch) == row_count + 1 and batch.columns[targets.columns[-1]][0].as_py() == "0":
            targets = open_table(target_path, replace(target_options, header=1))
            batch = targets.read_columns(targets.columns)  # pandas names an unnamed Series "0"
        if len(batch) != row_count:
            raise ValueError(
                f"{inputs.path} has {row_count:,} rows, but {target_path} has {len(batch):,}"
            )

        self._inputs, self._target_path, self._target_batch = inputs, target_path, batch
        have_headers = inputs.has_header and targets.has_header
        self._keys = [name for name in targets.columns if have_headers and name in inputs.columns]
        source_names = [name for name in targets.columns if name not in self._keys]
        if not source_names:
            raise ValueError(f"{inputs.path} already has every column of {target_path}")
        self.target_columns = source_names
        if not targets.has_header or set(source_names) & set(inputs.columns):
            positions = range(1, len(source_names) + 1)
            self.target_columns = [f"target{n}" for n in positions] if positions[1:] else ["target"]
        if duplicate_names := set(self.target_columns) & set(inputs.columns):
            raise ValueError(f"{inputs.path} already has a column {min(duplicate_names)!r}")
        self._target_cells = {
            name: _convert_numbers(batch, source_name)
            for name, source_name in zip(self.target_columns, source_names, strict=True)
        }
        self.columns = inputs.columns + self.target_columns
        self.has_header, self.notation = inputs.has_header, inputs.notation
        self.declared_types = inputs.declared_types
        self.format_description = f"{inputs.format_description}, with targets from {target_path}"
        self.notes = inputs.notes + [
            f"{target_path}: {note}" for note in targets.notes if not note.startswith("no header")
        ]
        self._check_keys()

    def iterate_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        input_columns = [name for name in columns if name not in self._target_cells]
        start = 0
        for batch in self._inputs.iterate_batches(input_columns or self.columns[:1]):
            targets = {n: cells.slice(start, len(batch)) for n, cells in self._target_cells.items()}
            yield replace(batch, columns=batch.columns | targets, notation=self.notation)
            start += len(batch)

    def _check_keys(self) -> None:
        for name in self._keys:
            batches = self._inputs.read_columns([name]), self._target_batch
            texts = [np.array(batch.get_texts(name).fill_null("")) for batch in batches]
            numbers = [batch.parse_numbers(name).values for batch in batches]
            is_different = (texts[0] != texts[1]) & (numbers[0] != numbers[1])
            if is_different.any():
                index = is_different.argmax()
                raise ValueError(
                    f"row {batches[0].row_numbers[index]}, column {name!r} is "
                    f"{texts[0][index]!r} in {self.path} and {texts[1][index]!r} in "
                    f"{self._target_path}; both files need the same rows in the same order"
                )


def _convert_numbers(batch: Batch, name: str) -> pa.Array:
    """Parse a numeric column now, since the two files may have different decimal marks."""
    values, invalid_indices = batch.parse_numbers(name)
    return batch.columns[name] if len(invalid_indices) else pa.array(values)
