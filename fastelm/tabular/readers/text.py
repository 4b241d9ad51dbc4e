"""CSV, TSV and whitespace-separated text, plain or gzipped."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import pyarrow as pa
import pyarrow.csv

from fastelm.tabular.cells import Batch
from fastelm.tabular.readers.base import MIN_BATCH_ROWS, ReadOptions
from fastelm.tabular.readers.grid import GridTable
from fastelm.tabular.readers.layout import Row, find_decimal_mark, is_number, take_head
from fastelm.tabular.readers.text_file import detect_encoding, open_text

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
BLOCK_BYTES = 1 << 23


class TextTable(GridTable):
    """A delimited text file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._encoding = options.encoding or detect_encoding(path)
        with open_text(path, self._encoding) as file:
            self._separator = options.separator or find_separator(list(islice(file, 100)))
        rows = self.read_layout(options)
        decimal = options.decimal or find_decimal_mark(rows, self._separator)
        self.notation = replace(self.notation, decimal=decimal)
        self._field_count = mode([len(cells) for _, cells in rows] or [0])
        separator_name = SEPARATORS.get(self._separator, repr(self._separator))
        self.format_description = f"{self._encoding} text separated by {separator_name}"
        if decimal == ",":
            self.format_description += ", with decimal commas"

    def iterate_rows(self) -> Iterator[Row]:
        with open_text(self.path, self._encoding) as file:
            yield from split_lines(file, self._separator)

    def iterate_body(self) -> Iterator[Batch]:
        """Split regular blocks of lines with Arrow, and any others with the far slower `csv`."""
        with open_text(self.path, self._encoding) as file:
            row_number = self.layout.first_row_number
            for _ in islice(split_lines(file, self._separator), row_number - 1):
                pass
            while block := file.read(BLOCK_BYTES):
                line_count = block.count("\n")
                last_lines = list(islice(file, max(1, MIN_BATCH_ROWS - line_count)))
                block += "".join(last_lines)
                line_count += len(last_lines) or not block.endswith("\n")
                if cells := self._split_regular_block(block, line_count):
                    yield Batch(cells, range(row_number, row_number + line_count), self.notation)
                else:  # as many rows as lines: a quoted line break consumes more of the file
                    rows = split_lines(chain(io.StringIO(block), file), self._separator, row_number)
                    yield from self.build_batches(islice(rows, line_count))
                row_number += line_count

    def _split_regular_block(self, block: str, line_count: int) -> dict[str, pa.Array] | None:
        """Return the columns, if each line is one row and Arrow would read it as `csv` does."""
        width = len(self.columns)
        has_odd_quotes = '"' in block and (block.count('"') % 2 or f'{self._separator} "' in block)
        if has_odd_quotes or self._separator == " " or self._field_count < width:
            return None
        names = [str(index) for index in range(self._field_count)]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.encode()),
                pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES // 4),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        if len(table) < line_count or any(c.unique().to_pylist() != [""] for c in columns[width:]):
            return None
        return dict(zip(self.columns, columns, strict=False))


def split_lines(lines: Iterable[str], separator: str, first_number: int = 1) -> Iterator[Row]:
    """Split lines into numbered rows. A space as `separator` means any run of spaces and tabs.

    Examples
    --------
    >>> list(split_lines(['1  "a b"\\t2'], " "))
    [(1, ['1', 'a b', '2'])]
    """
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # Strict, because an unclosed quote would otherwise consume the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = first_number - 1
    try:
        for number, cells in enumerate(reader, first_number):
            yield number, cells
    except csv.Error as error:
        raise ValueError(f"row {number + 1} has a misplaced or unclosed quote ({error})") from error


def find_separator(lines: list[str]) -> str:
    """Find the separator that gives the most rows of equal width, and then the most numbers.

    Examples
    --------
    >>> find_separator(["a;b", "1,5;2,25"])
    ';'
    """
    values = [line for line in lines[1:] if line.strip()]
    if values and "," not in lines[0] and all(len(v.split()) == 1 and is_number(v) for v in values):
        return "\t"  # one column: a comma in it is a decimal mark
    scores: dict[str, tuple[int, float]] = {}
    for separator in SEPARATORS:
        rows: list[Row] = []
        with suppress(ValueError):  # the quotes don't suit this separator, or the sample ends
            rows.extend(split_lines(lines, separator))
        head = take_head(rows)
        lower_rows = [cells for _, cells in head[len(head) // 2 :]]
        width = mode([len(cells) for cells in reversed(lower_rows)] or [0])
        if width < 2:
            continue
        cells = [cell for row in lower_rows for cell in row if cell.strip()]
        if separator == "\t" and 2 * sum(map(_has_several_numbers, cells)) >= len(lower_rows):
            continue  # aligned with both spaces and tabs
        if separator != " " or not scores:
            regular_count = sum(len(row_cells) == width for _, row_cells in head)
            scores[separator] = regular_count, sum(map(is_number, cells)) / len(cells)
    return max(scores, key=scores.__getitem__, default=",")


def _has_several_numbers(cell: str) -> bool:
    words = cell.split()
    return len(words) > 1 and all(map(is_number, words)) and not is_number(cell)
