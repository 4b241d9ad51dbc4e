"""The interface of every table reader."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from fastelm.tabular.cells import Batch
from fastelm.tabular.column_names import find_columns
from fastelm.tabular.notation import Notation

MIN_BATCH_ROWS = 1024  # each column of a batch has a fixed cost, which dominates a wide table


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what a reader otherwise infers from the file.

    Attributes
    ----------
    sheet : str, optional
        Name or number, from 1, of a workbook's sheet.
    separator : str, optional
        A space stands for any run of spaces and tabs.
    decimal : {".", ","}, optional
    encoding : str, optional
    header : int, optional
        Row number of the column names; 0 for none.
    missing : tuple of str
        Missing tokens, besides the standard ones.
    variables : tuple of str
        Variables of a .mat file, targets last. A final apostrophe transposes one.
    keep_all_rows : bool
        Whether final rows with a label such as "Total" are data, as they are for prediction.
    expected_names : sequence of str
        A model's feature names. They identify a header of numbers, and a transposed matrix.
    """

    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    missing: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    keep_all_rows: bool = False
    expected_names: Sequence[str] = ()


class TableReader(ABC):
    """Columns that can be read in batches, any number of times.

    Attributes
    ----------
    path : Path
    columns : list of str
    has_header : bool
        Whether the names in `columns` come from the file.
    format_description : str
    notation : Notation
    target_columns : list of str
        Columns that the file sets apart as targets.
    declared_types : dict of str to {"text", "date"}
        Column types that the file declares.
    notes : list of str
        What the user should know about the reading.
    """

    columns: list[str]
    has_header: bool
    format_description: str

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.notation = Notation(options.decimal, options.missing)
        self.target_columns: list[str] = []
        self.declared_types: dict[str, Literal["text", "date"]] = {}
        self.notes: list[str] = []

    @abstractmethod
    def iterate_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield non-empty batches that hold at least `columns`."""

    def read_columns(self, columns: Sequence[str]) -> Batch:
        """Return all rows of `columns` as one batch."""
        batches = list(self.iterate_batches(columns))
        cells = {
            name: pa.concat_arrays([b.columns[name] for b in batches] or [pa.array([], "string")])
            for name in columns
        }
        row_numbers = np.concatenate([np.empty(0, int), *(b.row_numbers for b in batches)])
        return Batch(cells, row_numbers, self.notation)

    def cache_batches(self) -> None:  # noqa: B027
        """Keep the rows in memory for several passes, if the format is slow to parse."""

    def add_note(self, text: str) -> None:
        """Append `text` to `notes`, once."""
        if text not in self.notes:
            self.notes.append(text)

    def find_column(self, name_or_position: str) -> str:
        """Find a column by its name or by its position, from 1."""
        is_position = name_or_position.isdecimal() and name_or_position not in self.columns
        if is_position and 1 <= int(name_or_position) <= len(self.columns):
            return self.columns[int(name_or_position) - 1]
        return find_columns([name_or_position], self.columns)[0]

    def get_batch_row_count(self, cell_count: int) -> int:
        """Return the number of rows in a batch of about `cell_count` cells."""
        return max(MIN_BATCH_ROWS, cell_count // max(1, len(self.columns)))
