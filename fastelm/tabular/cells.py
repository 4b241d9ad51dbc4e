"""A batch of raw cells, and their conversion to numbers, text and category indices."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastelm.tabular.notation import (
    PANDAS_MISSING_TOKENS,
    Notation,
    ParsedNumbers,
    has_numeric_type,
    match_tokens,
)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table.

    Attributes
    ----------
    columns : dict of str to pyarrow.Array
        The raw cells.
    row_numbers : sequence of int
        Each row's number in its file, from 1, for error messages.
    notation : Notation

    Examples
    --------
    >>> batch = Batch({"flow": pa.array(["1.5", "", "n.d."])}, [2, 3, 4], Notation())
    >>> batch[:2].get_numbers("flow").tolist()
    [1.5, nan]
    >>> batch.get_numbers("flow")
    Traceback (most recent call last):
    ValueError: row 4, column 'flow': 'n.d.' is not a finite number
    """

    columns: dict[str, pa.Array]
    row_numbers: Sequence[int] | np.ndarray
    notation: Notation
    _parse_cache: dict[str, ParsedNumbers] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: slice) -> Batch:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return Batch(columns, self.row_numbers[rows], self.notation)

    def get_texts(self, name: str) -> pa.Array:
        """Return a column as normalized text, null where missing."""
        return self.notation.normalize_texts(self.columns[name])

    def parse_numbers(self, name: str) -> ParsedNumbers:
        """Return a column as float64, with the indices of the cells that are not numbers."""
        if name not in self._parse_cache:
            self._parse_cache[name] = self.notation.parse_numbers(self.columns[name])
        values, invalid_indices = self._parse_cache[name]
        if codes := self.notation.missing_codes.get(name):
            values = np.where(np.isin(values, codes), np.nan, values)
        return ParsedNumbers(values, invalid_indices)

    def get_numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, NaN where missing. Raise `ValueError` for an invalid cell."""
        values, invalid_indices = self.parse_numbers(name)
        if len(invalid_indices):
            raise ValueError(self.format_parse_error(name, invalid_indices[0]))
        return values

    def get_category_indices(self, name: str, categories: Sequence[str]) -> np.ndarray:
        """Return each cell's index in `categories`, or -1."""
        known_texts = pa.array(categories, pa.string())
        indices = pc.index_in(self.get_texts(name), known_texts).fill_null(-1).to_numpy()
        if has_numeric_type(self.columns[name]) and (indices < 0).any():
            indices, values = indices.copy(), self.parse_numbers(name).values
            for index, category in enumerate(categories):  # pandas reads the label 007 as 7
                with suppress(ValueError):
                    indices[(indices < 0) & (values == float(category.replace(",", ".")))] = index
        return indices

    def find_pandas_missing(self, name: str) -> np.ndarray:
        """Return the mask of cells that are missing, or that `pandas.read_csv` reads as NaN."""
        return np.array(match_tokens(self.get_texts(name).fill_null(""), PANDAS_MISSING_TOKENS))

    def format_parse_error(self, name: str, index: int) -> str:
        """Describe why the cell at `index` of a column is not a number."""
        cell = str(self.columns[name][index].as_py())
        cause = "is not a finite number"
        if re.fullmatch(r"-?[\d.]*\d[,.]\d[\d.,]*", cell):
            cause = "doesn't match the table's decimal mark, which `decimal` sets"
        return f"row {self.row_numbers[index]}, column {name!r}: {cell[:60]!r} {cause}"
