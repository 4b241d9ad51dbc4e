"""What calamine does not report, read from the XML of an .xlsx or .ods workbook.

Calamine allocates the bounding box of a sheet's values, so that must be checked before loading. It
also returns the stored result of a formula, calculated or not, and no merged cells for .ods.
"""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # first and last (row, column), from 0

MAX_SPARSE_AREA = 2_000_000  # cells; a larger bounding box needs MIN_DENSITY
MIN_DENSITY = 0.02
CHUNK_BYTES = 1 << 22

_PREFIX = r"(?:\w+:)?"
_CELL_START = r""" r=["']"""  # only a cell's reference starts with a letter
# The start tag of a cell with content; a cell that has only a style is an empty element.
CELL_COLUMN = re.compile(rf"{_CELL_START}([A-Z]+)[^>/]*>(?!</)".encode())
CELL_ROW = re.compile(rf"{_CELL_START}[A-Z]+(\d+)[^>/]*>(?!</)".encode())
FORMULA_CELL = re.compile(
    rf"{_CELL_START}([A-Z]+)(\d+)([^>/]*)>\s*<{_PREFIX}f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)"
    rf"\s*(?:<{_PREFIX}v>([^<]*))?".encode()
)
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class SheetScan:
    """Properties of one sheet.

    Attributes
    ----------
    merged_ranges : list of CellRange
    uncalculated_rows : dict of int to list of int
        By column index, the row numbers of the formulas without a result.
    """

    merged_ranges: list[CellRange] = field(default_factory=list)
    uncalculated_rows: dict[int, list[int]] = field(default_factory=dict)


class WorkbookScanner:
    """Context manager that loads sheets with calamine, after a scan of their XML if they have any.

    Parameters
    ----------
    path : Path
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._archive: zipfile.ZipFile | None = None
        self._xlsx_members: dict[str, str] = {}
        self._ods_scans: dict[str, SheetScan] = {}
        self._is_recalculated_on_load = False

    def __enter__(self) -> Self:
        if zipfile.is_zipfile(self._path):
            try:
                self._archive = archive = zipfile.ZipFile(self._path)
                if "xl/workbook.xml" in archive.namelist():
                    self._list_xlsx_sheets(archive)
                elif "content.xml" in archive.namelist():
                    self._scan_ods_sheets(archive)  # calamine loads them all on opening
            except BaseException as error:
                self.__exit__(type(error), error, None)
                raise
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._archive:
            self._archive.close()
        if isinstance(error, zipfile.BadZipFile | zlib.error | ElementTree.ParseError | KeyError):
            raise ValueError(f"{self._path} can't be read as a workbook: {error}") from error

    def has_values(self, workbook: CalamineWorkbook, name: str) -> bool:
        """Return whether a sheet has any value, without loading an .xlsx sheet."""
        if name not in self._xlsx_members:
            return workbook.get_sheet_by_name(name, load_merged_cells=False).height > 0
        return any(re.search(rb"[<:](v|t|f)[ >]", chunk) for chunk in self._iterate_chunks(name))

    def load_sheet(self, workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, SheetScan]:
        """Load a sheet. Raise `ValueError` if a stray cell makes its bounding box huge."""
        scan, load_merged_cells = self._ods_scans.get(name, SheetScan()), not self._ods_scans
        if name in self._xlsx_members:
            scan, load_merged_cells = self._scan_xlsx_sheet(name)
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=load_merged_cells)
        if load_merged_cells:
            scan.merged_ranges = sheet.merged_cell_ranges
        return sheet, scan

    def _list_xlsx_sheets(self, archive: zipfile.ZipFile) -> None:
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        members = {name.lower(): name for name in archive.namelist()}
        root = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        for sheet in root.iterfind("{*}sheets/{*}sheet"):
            key = next((value for name, value in sheet.items() if name.endswith("}id")), None)
            member = posixpath.normpath(posixpath.join("/xl", targets.get(key, "")))[1:].lower()
            if member in members:
                self._xlsx_members[sheet.get("name", "")] = members[member]
        self._is_recalculated_on_load = any(
            element.get("fullCalcOnLoad") in ("1", "true") for element in root.iterfind("{*}calcPr")
        )

    def _iterate_chunks(self, name: str) -> Iterator[bytes]:
        """Yield a sheet's XML in chunks of whole rows."""
        assert self._archive
        with self._archive.open(self._xlsx_members[name]) as file:
            remainder = b""
            while data := file.read(CHUNK_BYTES):
                chunk, boundary, remainder = (remainder + data).rpartition(b"row>")
                yield chunk + boundary
            yield remainder

    def _scan_xlsx_sheet(self, name: str) -> tuple[SheetScan, bool]:
        """Return the scan, and whether the sheet has merged cells."""
        letters: set[bytes] = set()
        cell_count, first_chunk, last_chunk, has_merged_cells = 0, b"", b"", False
        formulas: list[tuple[bytes, bytes, bytes, bytes]] = []
        for chunk in self._iterate_chunks(name):
            if columns := CELL_COLUMN.findall(chunk):
                letters.update(columns)
                cell_count += len(columns)
                first_chunk, last_chunk = first_chunk or chunk, chunk
            has_merged_cells |= b"mergeCell " in chunk
            if b"<f" in chunk or b":f" in chunk:
                formulas += FORMULA_CELL.findall(chunk)
        if first_cell := CELL_ROW.search(first_chunk):
            indices = [_parse_column_index(column) for column in letters]
            start = int(first_cell[1]) - 1, min(indices)
            end = int(CELL_ROW.findall(last_chunk)[-1]) - 1, max(indices)
            self._check_density(name, (start, end), cell_count)
        return SheetScan(uncalculated_rows=self._find_uncalculated(formulas)), has_merged_cells

    def _find_uncalculated(
        self, formulas: list[tuple[bytes, bytes, bytes, bytes]]
    ) -> dict[int, list[int]]:
        """Find the formulas with no result, or with the 0 that XlsxWriter stores for all."""
        calculated_columns = {column for column, _, _, value in formulas if value not in b"0"}
        rows: dict[int, list[int]] = {}
        for column, row_number, attributes, value in formulas:
            is_placeholder = self._is_recalculated_on_load and column not in calculated_columns
            if is_placeholder or not (value or b"str" in attributes):
                rows.setdefault(_parse_column_index(column), []).append(int(row_number))
        return rows

    def _scan_ods_sheets(self, archive: zipfile.ZipFile) -> None:
        scan, row_index, cell_count, end = SheetScan(), 0, 0, (0, 0)
        with archive.open("content.xml") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == f"{TABLE}table":
                    name = element.get(f"{TABLE}name", "")
                    self._check_density(name, ((0, 0), end), cell_count)
                    self._ods_scans[name] = scan
                    scan, row_index, cell_count, end = SheetScan(), 0, 0, (0, 0)
                elif element.tag == f"{TABLE}table-row":
                    row_count, column_index = _get_count(element, "rows-repeated"), 0
                    for cell in element:
                        height = _get_count(cell, "rows-spanned")
                        width = _get_count(cell, "columns-spanned")
                        if height * width > 1:
                            last = row_index + height - 1, column_index + width - 1
                            scan.merged_ranges.append(((row_index, column_index), last))
                        column_index += (column_count := _get_count(cell, "columns-repeated"))
                        if cell.get(VALUE_TYPE):
                            cell_count += row_count * column_count
                            end = row_index + row_count - 1, max(end[1], column_index - 1)
                    row_index += row_count
                    element.clear()

    def _check_density(self, name: str, bounds: CellRange, cell_count: int) -> None:
        (top, left), (bottom, right) = bounds
        if (bottom - top + 1) * (right - left + 1) > max(MAX_SPARSE_AREA, cell_count / MIN_DENSITY):
            raise ValueError(
                f"{self._path}: sheet {name!r} extends to row {bottom + 1} and column {right + 1}, "
                f"but has only {cell_count:,} values; delete the stray cells outside the table"
            )


def _get_count(element: ElementTree.Element, name: str) -> int:
    return max(1, int(element.get(f"{TABLE}number-{name}", 1)))


def _parse_column_index(letters: bytes) -> int:
    """Convert a column's letters to its index from 0."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
