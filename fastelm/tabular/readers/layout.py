"""Inference of the header, the first data row and the decimal mark from a table's first rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np

from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.notation import UNIT_SYMBOLS, build_number_pattern

type Row = tuple[int, list[str]]  # the row's number, from 1, and its cells

MAX_HEAD_ROWS = 200
MAX_HEAD_CELLS = 20_000
MIN_EVIDENCE_COUNT = 5  # rows or columns that tell a header of numbers from data

_POINT_NUMBER, _COMMA_NUMBER = (re.compile(build_number_pattern(mark)) for mark in ".,")
_PLAIN_POINT_NUMBER = re.compile(r"-?\d+\.(?:\d{4,}|\d{1,2})")
_UNIT = re.compile(f" *[{UNIT_SYMBOLS}] *")


@dataclass(frozen=True)
class Layout:
    """The position of the data in a grid of cells.

    Attributes
    ----------
    header : list of str or None
    width : int
    first_row_number : int
    skipped_rows : list of Row
        Titles, units and other rows above the data.
    numeric_columns : list of int
        Indices of the columns that hold mostly numbers.
    """

    header: list[str] | None
    width: int
    first_row_number: int
    skipped_rows: list[Row]
    numeric_columns: list[int]


def match_number_formats(cell: str) -> tuple[bool, bool]:
    """Return whether `cell` is a number with a decimal point, and with a decimal comma."""
    if _PLAIN_POINT_NUMBER.fullmatch(cell):  # the usual case, three times faster
        return True, False
    text = _UNIT.sub("", unicodedata.normalize("NFKC", cell).strip(), count=1)
    return bool(_POINT_NUMBER.match(text)), bool(_COMMA_NUMBER.match(text))


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(match_number_formats(cell))


def get_filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def take_head(rows: Iterable[Row]) -> list[Row]:
    """Take the first non-empty rows: enough to infer the layout, however wide the table."""
    head: list[Row] = []
    cell_count = 0
    for row in rows:
        if get_filled_width(row[1]):
            head.append(row)
            cell_count += len(row[1])
        if len(head) >= MAX_HEAD_ROWS or (cell_count > MAX_HEAD_CELLS and len(head) >= 20):
            break
    return head


def find_layout(
    head: list[Row],
    header_number: int | None,
    missing_tokens: Collection[str],
    expected_names: Sequence[str] = (),
) -> Layout:
    """Infer the layout of a table.

    Parameters
    ----------
    head : list of Row
        From `take_head`.
    header_number : int or None
        Row number of the header, 0 for none, or None to infer it.
    missing_tokens : collection of str
        In lower case.
    expected_names : sequence of str
        Names that the header is expected to hold.

    Returns
    -------
    Layout

    Examples
    --------
    >>> head = [(1, ["Trial"]), (2, ["a", "b"]), (3, ["1", "2"]), (4, ["3", "4"])]
    >>> layout = find_layout(head, None, [""])
    >>> layout.header, layout.first_row_number
    (['a', 'b'], 3)
    """
    lower_rows = [cells for _, cells in head[len(head) // 2 :]]
    numeric_columns = _find_numeric_columns(lower_rows, missing_tokens)
    if header_number is None:
        start, header = _infer_header(head, numeric_columns, missing_tokens, expected_names)
    elif header_number == 0:
        start, header = 0, None
    else:
        header = next((row for row in head if row[0] == header_number), None)
        if header is None:
            raise ValueError(f"`header={header_number}`: that row is empty or too far down")
        start = head.index(header) + 1
    data_rows = [cells for _, cells in head[start:]]
    names = header[1] if header else None
    if names and data_rows and names[0] == "#" and len(names) == len(data_rows[0]) + 1:
        names = names[1:]  # as numpy.savetxt writes a header
    used_width = max(map(get_filled_width, data_rows), default=0)
    if names:
        width = max(get_filled_width(names), min(used_width, len(names)))
    else:
        width = min(used_width, mode(map(len, data_rows)))
    first_row_number = head[start - 1][0] + 1 if start else head[0][0]
    skipped_rows = [row for row in head[:start] if row is not header]
    return Layout(names and names[:width], width, first_row_number, skipped_rows, numeric_columns)


def _find_numeric_columns(rows: list[list[str]], missing_tokens: Collection[str]) -> list[int]:
    votes = Counter(
        (index, is_number(cell))
        for cells in rows
        for index, cell in enumerate(cells)
        if cell.strip().lower() not in missing_tokens
    )
    return sorted(i for i, number in votes if number and votes[i, True] >= votes[i, False])


def _infer_header(
    head: list[Row],
    numeric_columns: list[int],
    missing_tokens: Collection[str],
    expected_names: Sequence[str],
) -> tuple[int, Row | None]:
    """Return the index of the first data row, and the header.

    A row with numbers in the numeric columns is data. A row with words there is a header, a row
    of units or a title.
    """
    width = mode(get_filled_width(cells) for _, cells in reversed(head[len(head) // 2 :]))

    def count_numbers_and_words(index: int) -> tuple[int, int]:
        cells = head[index][1]
        cells = [cells[column] for column in numeric_columns if column < len(cells)]
        cells = [cell for cell in cells if cell.strip().lower() not in missing_tokens]
        number_count = sum(map(is_number, cells))
        return number_count, len(cells) - number_count

    def is_data_row(index: int) -> bool:
        number_count, word_count = count_numbers_and_words(index)
        return number_count > word_count and _spans_table(head[index], width)

    if numeric_columns:
        start = next(filter(is_data_row, range(len(head))), len(head) // 2)
    else:
        start = next((i for i, row in enumerate(head) if _spans_table(row, width)), len(head) - 1)
    for index, row in enumerate(head[: start + 1]):
        has_names = expected_names and set(expected_names) <= set(deduplicate_names(row[1]))
        if has_names and (index == start or not numeric_columns):
            return index + 1, row
    if not numeric_columns:
        return (start, None) if _has_recurring_labels(head[start:]) else (start + 1, head[start])
    if not _select_header(head[:start], width):
        has_words = count_numbers_and_words(start)[1] > 0
        rows = [cells for _, cells in head[start : start + 1 if expected_names else None]]
        if _is_numeric_header(rows, numeric_columns, has_words):
            return start + 1, head[start]
    # Rows with missing cells, or with an invalid cell below the header, are data too.
    while start and len(head[start - 1][1]) >= width:
        number_count, word_count = count_numbers_and_words(start - 1)
        is_below_header = _select_header(head[: start - 1], width) is not None
        has_only_numbers = number_count and not word_count
        if not has_only_numbers and not (is_below_header and (number_count or not word_count)):
            break
        if _is_dimensionless_units(head[start - 1 :]):
            break
        start -= 1
    return start, _select_header(head[:start], width)


def _is_dimensionless_units(rows: list[Row]) -> bool:
    """Return whether the first row holds only dashes, which no later row has for missing."""
    cells = [cell.strip() for cell in rows[0][1] if cell.strip()]
    later_cells = {cell.strip() for _, row_cells in rows[1:] for cell in row_cells}
    return len(cells) > 1 and set(cells) == {"-"} and "-" not in later_cells


def _select_header(rows: list[Row], width: int) -> Row | None:
    """Select the row with the most distinct names, preferably from the last block of `rows`."""
    block_starts = [i for i in range(1, len(rows)) if rows[i][0] > rows[i - 1][0] + 1]

    def rank_row(row: Row) -> tuple[int, bool]:
        is_comment = row[1][0].startswith("#") or row[1][0].rstrip().endswith(":")
        return min(len({cell.strip() for cell in row[1]} - {""}), width), not is_comment

    for block in (rows[block_starts[-1] :] if block_starts else [], rows):
        best_row = max(block, key=rank_row, default=None)
        if best_row and _spans_table(best_row, width):
            return best_row
    return None


def _spans_table(row: Row, width: int) -> bool:
    """Return whether `row` is about as wide as the table, which a title is not."""
    filled_count = sum(bool(cell.strip()) for cell in row[1])
    return 2 * filled_count > width or get_filled_width(row[1]) >= width


def _has_recurring_labels(rows: list[Row]) -> bool:
    """Return whether most cells of the first row recur in their columns, as names do not."""
    first_cells = {(index, cell) for index, cell in enumerate(rows[0][1]) if cell.strip()}
    later_cells = {pair for _, cells in rows[1:] for pair in enumerate(cells)}
    return 2 * len(first_cells & later_cells) > len(first_cells)


def _is_numeric_header(rows: list[list[str]], numeric_columns: list[int], has_words: bool) -> bool:
    """Return whether the first row holds numbers as names: 0, 1, 2, or wavelengths."""
    names = [cell.strip() for cell in rows[0] if cell.strip()]
    if len(names) > 2 and names == [str(index) for index in range(len(names))]:
        return True
    first_values = _parse_floats(rows[0], numeric_columns)
    columns = [c for c, value in zip(numeric_columns, first_values, strict=True) if value >= 0]
    values = _parse_floats(rows[0], columns)
    steps = np.diff(values)
    if len(set(values)) < max(2, len(values)) or (first_values < 0).any():
        return False
    is_monotonic = bool((steps > 0).all() or (steps < 0).all())
    if has_words or len(rows) <= MIN_EVIDENCE_COUNT:
        return has_words and is_monotonic
    data = np.array([_parse_floats(cells, columns) for cells in rows[1:]])
    lowest, highest = np.fmin.reduce(data), np.fmax.reduce(data)
    is_outlying = np.maximum(lowest - values, values - highest) > highest - lowest
    if is_outlying.all() and (is_monotonic or len(columns) < len(numeric_columns)):
        return True
    if len(values) >= MIN_EVIDENCE_COUNT and _is_evenly_spaced(values):
        return not any(map(_is_evenly_spaced, data))
    row_labels = [cells[0].strip() for cells in rows]  # pandas leaves the name of its index empty
    is_index = row_labels[1:] == [str(index) for index in range(len(rows) - 1)]
    return not row_labels[0] and is_index


def _parse_floats(cells: list[str], columns: list[int]) -> np.ndarray:
    """Parse plain numbers with either decimal mark; any other cell is NaN."""
    texts = (cells[c].strip().replace(",", ".") if c < len(cells) else "" for c in columns)
    return np.array(
        [t if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", t) else "nan" for t in texts], float
    )


def _is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((np.abs(steps - steps.mean()) < 0.25 * abs(steps.mean())).all())


def find_decimal_mark(rows: Iterable[Row], separator: str) -> str | None:
    """Find the decimal mark that the numbers in `rows` show, or None if they need none.

    Raises `ValueError` if every mark could be a thousands mark too.

    Examples
    --------
    >>> find_decimal_mark([(1, ["1.250", "0,5"])], ";")
    ','
    """
    votes: Counter[str] = Counter()
    ambiguous_cell = None
    for row_number, cells in rows:
        for cell in cells:
            has_point, has_comma = match_number_formats(cell)
            if has_point != has_comma:
                votes["." if has_point else ","] += 1
            elif has_point and ("," in cell or ("." in cell and separator == ";")):
                ambiguous_cell = ambiguous_cell or (row_number, cell)
    if votes:
        return votes.most_common(1)[0][0]
    if ambiguous_cell:
        raise ValueError(
            f"row {ambiguous_cell[0]}: the mark in {ambiguous_cell[1]!r} could be decimal or for "
            "thousands; set the decimal mark with `decimal=.` or `decimal=,`"
        )
    return None
