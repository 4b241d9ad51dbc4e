"""Writing a stream of tables as CSV, Parquet or a workbook."""

import csv
import datetime
import gzip
import io
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastelm.files import open_atomic_writer
from fastelm.tabular.notation import build_number_pattern

TEXT_EXTENSIONS = ("", ".csv", ".tsv", ".txt")
PARQUET_EXTENSIONS = (".parquet", ".pq")
# Limits of the .xlsx format.
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS = 1 << 20, 1 << 14
MAX_CELL_LENGTH, MAX_SIGNIFICANT_DIGITS, MIN_YEAR = 32_767, 15, 1900


def check_output_format(path: Path | None) -> None:
    """Raise `ValueError` unless `write_table` writes the format of the extension of `path`.

    Examples
    --------
    >>> check_output_format(Path("out.feather"))
    Traceback (most recent call last):
    ValueError: out.feather: the output formats are .csv, .tsv, .csv.gz, .tsv.gz, .parquet and .xlsx
    """
    if path is None or (path.exists() and not path.is_file()):  # a FIFO or a device has any name
        return
    extension, is_compressed = _parse_extension(path)
    is_binary = extension in (*PARQUET_EXTENSIONS, ".xlsx") and not is_compressed
    if extension not in TEXT_EXTENSIONS and not is_binary:
        raise ValueError(
            f"{path}: the output formats are .csv, .tsv, .csv.gz, .tsv.gz, .parquet and .xlsx"
        )


def write_table(path: Path | None, parts: Iterator[pa.Table]) -> None:
    """Write a table, completely or not at all.

    Parameters
    ----------
    path : Path or None
        Its extension selects the format. None writes CSV to standard output.
    parts : iterator of pyarrow.Table
        One or more consecutive parts with the same schema.

    Examples
    --------
    >>> write_table(Path("out.csv"), iter([pa.table({"id": ["=1+1"], "prediction": [0.5]})]))
    >>> print(Path("out.csv").read_text(), end="")
    id,prediction
    "'=1+1",0.5
    """
    check_output_format(path)
    if path is None:
        _write_text(sys.stdout.buffer, parts, ",", allow_byte_order_mark=False)
        return
    extension, is_compressed = _parse_extension(path)
    separator = "\t" if extension == ".tsv" else ","
    with open_atomic_writer(path) as file:
        if is_compressed:
            with gzip.GzipFile(path.stem, "wb", compresslevel=1, fileobj=file) as compressed_file:
                _write_text(compressed_file, parts, separator)
        elif extension in PARQUET_EXTENSIONS:
            _write_parquet(file, parts)
        elif extension == ".xlsx":
            _write_workbook(file, parts)
        else:
            _write_text(file, parts, separator)


def _parse_extension(path: Path) -> tuple[str, bool]:
    """Return the lower-case extension before any ``.gz``, and whether ``.gz`` follows."""
    name = path.name.lower()
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def _write_parquet(file: IO[bytes], parts: Iterator[pa.Table]) -> None:
    import pyarrow.parquet as pq

    first_part = next(parts)
    schema = first_part.schema
    discrete_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=discrete_columns) as writer:
        for part in chain([first_part], parts):
            writer.write_table(part)


def _write_text(
    file: Any, parts: Iterator[pa.Table], separator: str, allow_byte_order_mark: bool = True
) -> None:
    first_part = next(parts)
    header = io.StringIO()
    names = escape_formulas(pa.array(first_part.column_names))
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names.to_pylist())
    text_columns = [names, *filter(_has_text_type, first_part.columns)]
    is_ascii = all(pc.all(pc.string_is_ascii(c), min_count=0).as_py() for c in text_columns)
    # Excel decodes a file without a byte-order mark in the local code page.
    encoding = "utf-8-sig" if allow_byte_order_mark and not is_ascii else "utf-8"
    file.write(header.getvalue().encode(encoding))
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    for part in chain([first_part], parts):
        columns = [escape_formulas(c) if _has_text_type(c) else c for c in part.columns]
        pyarrow.csv.write_csv(pa.table(columns, names=part.column_names), file, options)


def _has_text_type(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula.

    Examples
    --------
    >>> escape_formulas(pa.array(["=A1", "-2.5"])).to_pylist()
    ["'=A1", '-2.5']
    """
    escaped = pc.replace_substring_regex(texts, r"(?s)^(\s*[=+@-].)", r"'\1", max_replacements=1)
    is_number = pc.match_substring_regex(texts, "|".join(map(build_number_pattern, ".,")))
    return pc.if_else(is_number, texts, escaped)


def _write_workbook(file: IO[bytes], parts: Iterator[pa.Table]) -> None:
    import xlsxwriter

    options: dict[str, Any] = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with (
        tempfile.TemporaryDirectory() as directory,
        xlsxwriter.Workbook(file, options | {"tmpdir": directory}) as workbook,
    ):
        sheet = workbook.add_worksheet("predictions")
        sheet.add_write_handler(str, type(sheet).write_string)  # never a formula or a link
        for row_index, values in enumerate(_iterate_sheet_rows(parts)):
            if sheet.write_row(row_index, 0, values):  # it stops at a cell that it can't store
                raise ValueError(
                    f"row {row_index + 1} of the output has a text of more than "
                    f"{MAX_CELL_LENGTH:,} characters, the limit of .xlsx; write .csv or .parquet"
                )


def _iterate_sheet_rows(parts: Iterator[pa.Table]) -> Iterator[Any]:
    """Yield the header, and then each row's values."""
    row_count = 0
    for part_index, part in enumerate(parts):
        row_count += len(part)
        if row_count >= MAX_SHEET_ROWS or part.num_columns > MAX_SHEET_COLUMNS:
            raise ValueError(
                f"a sheet holds at most {MAX_SHEET_ROWS - 1:,} rows and {MAX_SHEET_COLUMNS:,} "
                "columns; write .csv or .parquet"
            )
        if part_index == 0:
            yield part.column_names
        yield from zip(*map(_convert_sheet_column, part.columns), strict=True)


def _convert_sheet_column(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_floating(column.type) or _has_text_type(column):
        return column.to_pylist()
    if pa.types.is_timestamp(column.type):  # `datetime` has no nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return [value if _fits_cell(value) else str(value) for value in column.to_pylist()]


def _fits_cell(value: object) -> bool:
    """Return whether a cell stores `value` exactly. Otherwise it is written as text."""
    match value:
        case int() | Decimal():
            return len(Decimal(value).as_tuple().digits) <= MAX_SIGNIFICANT_DIGITS
        case datetime.date():
            return value.year >= MIN_YEAR
    return value is None or isinstance(value, datetime.time | datetime.timedelta)
