"""Conversion of arrays and data frames to a float matrix of numbers, category codes and NaN.

The categories of a table are a list with one entry for each column: None for a numeric column,
otherwise its values, the most frequent first. A category's code is its index in that list.
"""

import math
from collections import Counter
from collections.abc import Collection
from datetime import date, datetime, timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastelm.data.source import convert_to_dense
from fastelm.kernels.runtime.buffers import Floats, Integers

type Category = str | int | float
type Categories = list[list[Category] | None]

MIN_CATEGORY_COUNT = 2  # a value that occurs once, such as an identifier, is not stored
MAX_CONVERTED_ROWS = 16  # a smaller pandas frame is faster to convert than to read by column
MATRIX_DTYPES = {np.dtype(np.float64), np.dtype(np.float32)}  # and so is a frame of only these
MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType")


def normalize_category(value: Any) -> Category | None:
    """Convert a cell to plain data, or to None if it is missing."""
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real):
        return None if math.isnan(value) else float(value)
    return None if type(value).__name__ in MISSING_TYPE_NAMES else str(value)


def convert_cell(cell: Any) -> float:
    if type(cell).__name__ in MISSING_TYPE_NAMES:
        return math.nan
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime) and cell.tzinfo:
        return cell.timestamp()
    if isinstance(cell, date):
        return float(convert_to_numbers(np.array(cell, "datetime64[us]")))
    return float(cell)


def convert_to_numbers(cells: np.ndarray) -> Floats:
    """Convert cells to float64, times in seconds. Raise `ValueError` for text."""
    if cells.dtype.kind in "mM":
        origin = np.zeros((), cells.dtype)
        return (cells - origin) / np.timedelta64(1, "s")
    if cells.dtype.kind == "O":
        return np.fromiter(map(convert_cell, cells), np.float64, len(cells))
    return cells.astype(np.float64, copy=False)


def contains_text(cells: np.ndarray) -> bool:
    try:
        convert_to_numbers(cells)
    except (ValueError, TypeError) as error:  # `read_numbers` reports a TypeError
        return isinstance(error, ValueError)
    return False


def encode_categories(cells: np.ndarray, categories: list[Category]) -> Floats:
    """Return each cell's code; NaN if it is missing or is not among `categories`."""
    codes: dict[Any, int] = dict(zip(categories, range(len(categories)), strict=True))
    values = cells.tolist()
    if cells.dtype.kind == "f":  # each NaN would be a key of its own
        return np.array([codes.get(value, math.nan) for value in values], np.float64)
    lookup = {value: codes.get(normalize_category(value), math.nan) for value in set(values)}
    return np.fromiter(map(lookup.__getitem__, values), np.float64, len(values))


class Columns:
    """Reads rows of a NumPy array, a CSR matrix or a narwhals data frame."""

    def __init__(self, data: Any) -> None:
        self.data, self.is_frame = data, hasattr(data, "iter_columns")
        self.row_count, self.column_count = data.shape
        self.names = data.columns if self.is_frame else range(self.column_count)

    def select_rows(self, rows: slice | Integers) -> Columns:
        if isinstance(rows, slice) and rows == slice(0, self.row_count):
            return self
        return Columns(self.data[rows])

    def get_cells(self, index: int) -> np.ndarray:
        """Return one column as a NumPy array."""
        if self.is_frame:
            return self.data.get_column(self.names[index]).to_numpy()
        if isinstance(self.data, np.ndarray):
            return self.data[:, index]
        return convert_to_dense(self.data[:, [index]])[:, 0]

    def get_label(self, index: int) -> str:
        return f"column {self.names[index]!r}"

    def detect_categorical(self) -> list[bool]:
        """Return whether each column holds text or has a categorical type."""
        if not self.is_frame:
            has_objects = self.data.dtype.kind in "OUST"
            indices = range(self.column_count)
            return [has_objects and contains_text(self.get_cells(j)) for j in indices]
        import narwhals as nw

        return [
            dtype in (nw.String, nw.Categorical, nw.Enum)
            or (not dtype.is_numeric() and contains_text(self.get_cells(j)))
            for j, dtype in enumerate(self.data.schema.dtypes())
        ]

    def find_categories(self, declared: Collection[int]) -> Categories:
        """Collect the categories of the detected columns and of those in `declared`."""
        categories: Categories = [None] * self.column_count
        for j, is_detected in enumerate(self.detect_categorical()):
            if is_detected or j in declared:
                counts: Counter[Any] = Counter()
                for value, count in Counter(self.get_cells(j).tolist()).items():
                    counts[normalize_category(value)] += count
                del counts[None]
                ranking = counts.most_common()
                categories[j] = [value for value, count in ranking if count >= MIN_CATEGORY_COUNT]
        return categories

    def encode(self, categories: Categories, first_row: int = 0) -> Floats:
        """Return a C- or F-contiguous float64 matrix. Raise `ValueError` for an infinite number."""
        source = self
        if self.is_frame and self.data.implementation.is_pandas():
            frame = self.data.to_native()
            if self.row_count <= MAX_CONVERTED_ROWS or set(frame.dtypes) <= MATRIX_DTYPES:
                source = Columns(frame.to_numpy())
        is_matrix = not source.is_frame and source.data.dtype.kind in "biuf"
        if is_matrix and categories.count(None) == len(categories):
            matrix = convert_to_dense(source.data)
            values = np.asarray(matrix, np.float64, "F" if self.is_frame else "C")
        else:
            values = np.empty(self.data.shape, order="F")
            for j, levels in enumerate(categories):
                cells = source.get_cells(j)
                values[:, j] = (
                    self.read_numbers(cells, j)
                    if levels is None
                    else encode_categories(cells, levels)
                )
        if (is_infinite := np.isinf(values)).any():
            row, j = np.argwhere(is_infinite)[0].tolist()
            raise ValueError(
                f"X contains infinity (row {first_row + row}, {self.get_label(j)}). "
                "Replace it by NaN if the value is missing."
            )
        return values

    def read_numbers(self, cells: np.ndarray, index: int) -> Floats:
        try:
            return convert_to_numbers(cells)
        except ValueError as error:
            label = self.get_label(index)
            raise ValueError(f"X has text in {label}, which was numeric in fit: {error}") from None
        except TypeError as error:
            raise TypeError(
                f"X has unsupported values in {self.get_label(index)}: {error}"
            ) from None
