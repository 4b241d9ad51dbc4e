"""One sheet of an Excel or OpenDocument workbook."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from fastelm.tabular.cells import Batch
from fastelm.tabular.readers.base import ReadOptions
from fastelm.tabular.readers.grid import BATCH_CELLS, GridTable
from fastelm.tabular.readers.layout import MAX_HEAD_CELLS, Row, find_decimal_mark
from fastelm.tabular.readers.sheet_xml import CellRange, SheetScan, WorkbookScanner


class WorkbookTable(GridTable):
    """The requested sheet, or else the first visible sheet that holds a table."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        try:
            with path.open("rb") as file, WorkbookScanner(path) as scanner:
                sheet, scan = self._select_sheet(
                    CalamineWorkbook.from_filelike(file), scanner, options.sheet
                )
        except CalamineError as error:
            raise ValueError(f"{path} can't be read as a workbook: {error}") from error
        self.format_description = f"sheet {sheet.name!r}"
        self._values: list[list[Any]] = sheet.to_python(preserve_errors=True)
        self._top, self._left = sheet.start or (0, 0)
        self._uncalculated_rows = scan.uncalculated_rows
        for column_index, row_numbers in scan.uncalculated_rows.items():
            for row_number in row_numbers:  # a placeholder, so that the column counts as numeric
                self._set_value(row_number - 1, column_index, 0.0)

        # Only vertical merges precede the layout: a merged title must not look like a header.
        self._fill_merged_cells((start, (end[0], start[1])) for start, end in scan.merged_ranges)
        self.read_layout(options)
        first_index = self.layout.first_row_number - 1
        self._fill_merged_cells(r for r in scan.merged_ranges if r[0][0] >= first_index)
        text_numbers = islice(self._iterate_text_numbers(), MAX_HEAD_CELLS)
        decimal = options.decimal or find_decimal_mark(text_numbers, ",")
        self.notation = replace(self.notation, decimal=decimal)

    def iterate_rows(self) -> Iterator[Row]:
        for number, values in enumerate(self._values, self._top + 1):
            yield number, list(map(self._format_value, values))

    def iterate_body(self) -> Iterator[Batch]:
        """Convert column by column, unless the sheet has cells beside the table to check."""
        if set(map(len, self._values)) != {len(self.columns)}:
            yield from super().iterate_body()
            return
        step = self.get_batch_row_count(BATCH_CELLS)
        for start in range(self.layout.first_row_number - 1 - self._top, len(self._values), step):
            rows, number = self._values[start : start + step], self._top + start + 1
            columns = map(self._format_column, zip(*rows, strict=True))
            cells = dict(zip(self.columns, columns, strict=True))
            yield Batch(cells, range(number, number + len(rows)), self.notation)

    def _format_value(self, value: object) -> str:
        if type(value) is float:
            return repr(value).removesuffix(".0").replace(".", self.notation.decimal or ".")
        return value.value if type(value) is CellError else str(value)

    def _format_column(self, values: Sequence[Any]) -> pa.Array:
        if set(map(type, values)) == {float} and self.notation.decimal != ",":
            numbers = np.array(values)
            if np.abs(numbers).max() < 1e9:  # Arrow writes longer integers with an exponent
                return pa.array(numbers).cast(pa.string())
        return pa.array(list(map(self._format_value, values)), pa.string())

    def iterate_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        names = dict(enumerate(self.columns, self._left))
        checked_rows = {
            names[index]: row_numbers
            for index, row_numbers in self._uncalculated_rows.items()
            if names.get(index) in columns
        }
        for batch in super().iterate_batches(columns):
            for name, row_numbers in checked_rows.items():
                if len(matches := np.intersect1d(batch.row_numbers, row_numbers)):
                    raise ValueError(
                        f"row {matches[0]}, column {name!r} holds a formula that was never "
                        "calculated; recalculate the workbook in a spreadsheet program and save it"
                    )
            yield batch

    def _select_sheet(
        self, workbook: CalamineWorkbook, scanner: WorkbookScanner, requested: str | None
    ) -> tuple[CalamineSheet, SheetScan]:
        names = workbook.sheet_names
        if requested:
            if requested not in names:
                if not (requested.isdecimal() and 1 <= int(requested) <= len(names)):
                    raise ValueError(
                        f"{self.path} has no sheet {requested!r}; its sheets are {names}"
                    )
                requested = names[int(requested) - 1]
            return scanner.load_sheet(workbook, requested)
        names = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names = [name for name in names if scanner.has_values(workbook, name)]
        if not names:
            raise ValueError(f"{self.path} is empty")
        sheets = (scanner.load_sheet(workbook, name) for name in names)
        tables = (pair for pair in sheets if min(pair[0].height, pair[0].width) > 1)
        sheet, scan = next(tables, None) or scanner.load_sheet(workbook, names[0])
        if other_names := [name for name in names if name != sheet.name]:
            self.add_note(f"other sheets, not read (see `sheet`): {other_names}")
        return sheet, scan

    def _set_value(self, row_index: int, column_index: int, value: object) -> None:
        """Set a cell by its indices in the sheet, which may lie right of the loaded range."""
        if 0 <= row_index - self._top < len(self._values) and column_index >= self._left:
            values = self._values[row_index - self._top]
            values += [""] * (column_index - self._left + 1 - len(values))
            values[column_index - self._left] = value

    def _fill_merged_cells(self, ranges: Iterable[CellRange]) -> None:
        """Copy each range's value up to the next other value: pandas overstates .ods ranges."""
        for (top, left), (bottom, right) in ranges:
            top = top - self._top
            bottom = bottom - self._top
            left = left - self._left
            right = right - self._left
            if not (0 <= top < len(self._values) and 0 <= left < len(self._values[top])):
                continue
            value = self._values[top][left]
            for row_index in range(top, min(bottom + 1, len(self._values))):
                values = self._values[row_index]
                if values[left : left + 1] not in ([""], [value]):
                    break
                values[left : right + 1] = [
                    value if v == "" else v for v in values[left : right + 1]
                ]

    def _iterate_text_numbers(self) -> Iterator[Row]:
        """Yield each text cell in the numeric columns. Typed numbers have no decimal mark."""
        start = self.layout.first_row_number - 1 - self._top
        for number, values in enumerate(self._values[start:], self._top + start + 1):
            if str in map(type, values):
                cells = (values[i] for i in self.layout.numeric_columns if i < len(values))
                yield from ((number, [cell]) for cell in cells if cell and type(cell) is str)
