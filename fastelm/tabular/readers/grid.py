"""Tables that arrive as rows of text, with titles, empty rows and totals around the data."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastelm.tabular.cells import Batch
from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.readers.base import ReadOptions, TableReader
from fastelm.tabular.readers.footer import remove_footer
from fastelm.tabular.readers.layout import Row, find_layout, get_filled_width, take_head

BATCH_CELLS = 1 << 18


class RowTable(TableReader):
    """Base class of the readers that parse rows of text cells."""

    _cached_batches: list[Batch] | None = None

    @abstractmethod
    def parse_batches(self) -> Iterator[Batch]:
        """Yield every column of the data rows."""

    def cache_batches(self) -> None:
        self._cached_batches = self._cached_batches or list(self.parse_batches())

    def iterate_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self._cached_batches is None:
            return self.parse_batches()
        return (replace(batch, notation=self.notation) for batch in self._cached_batches)

    def build_batches(self, rows: Iterable[Row]) -> Iterator[Batch]:
        """Transpose `rows` into batches. Raise `ValueError` for a row of another width."""
        if len(self.columns) == 1:  # a blank line is then an empty cell
            rows = ((number, cells or [""]) for number, cells in rows)
        rows = filter(self._check_row, rows)
        while block := list(islice(rows, self.get_batch_row_count(BATCH_CELLS))):
            grid = pa.array([cells for _, cells in block], pa.list_(pa.string()))
            cells = {name: pc.list_element(grid, index) for index, name in enumerate(self.columns)}
            yield Batch(cells, np.array([number for number, _ in block]), self.notation)

    def _check_row(self, row: Row) -> bool:
        """Return false for a blank line. A row of empty cells is a row, as in a spreadsheet."""
        (number, cells), width = row, len(self.columns)
        if len(cells) == width or get_filled_width(cells) <= width < len(cells):
            return True
        if get_filled_width(cells) and cells != ["```"]:  # the end of a Markdown code block
            raise ValueError(
                f"row {number} should have {width} cells, and has "
                f"{min(len(cells), max(width, get_filled_width(cells)))}: {_format_excerpt(cells)}"
            )
        return False


class GridTable(RowTable):
    """Base class of the readers that infer where the header and the data are."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._keep_all_rows = options.keep_all_rows

    @abstractmethod
    def iterate_rows(self) -> Iterator[Row]:
        """Yield every row of the file."""

    def read_layout(self, options: ReadOptions) -> list[Row]:
        """Set `layout` and `columns`, and return the first data rows."""
        head = take_head(self.iterate_rows())
        if not head:
            raise ValueError(f"{self.path} is empty")
        tokens = self.notation.missing_number_tokens
        self.layout = layout = find_layout(head, options.header, tokens, options.expected_names)
        self.has_header = layout.header is not None
        self.columns = deduplicate_names(layout.header or [""] * layout.width)
        if not self.has_header:
            self.add_note(f"no header: the columns are column1 to column{layout.width}")
        for cell, name in zip(layout.header or (), self.columns, strict=False):
            if name.rpartition(".")[0] == cell.strip() != "":
                self.add_note(f"a second column named {cell.strip()!r} is called {name!r} here")
        for number, cells in layout.skipped_rows:
            excerpt = _format_excerpt(cells)
            self.add_note(f"row {number} is above the data, and was skipped: {excerpt}")
        return [row for row in head if row[0] >= layout.first_row_number]

    def parse_batches(self) -> Iterator[Batch]:
        has_numeric_first_column = 0 in self.layout.numeric_columns
        return remove_footer(
            self.iterate_body(), has_numeric_first_column, self._keep_all_rows, self.add_note
        )

    def iterate_body(self) -> Iterator[Batch]:
        """Yield every row from the first data row on."""
        rows = (row for row in self.iterate_rows() if row[0] >= self.layout.first_row_number)
        return self.build_batches(rows)


def _format_excerpt(cells: list[str]) -> str:
    text = ", ".join(cell.strip() for cell in cells if cell.strip())
    return repr(text if len(text) <= 60 else text[:57] + "...")
