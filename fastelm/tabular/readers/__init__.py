"""Readers for tables as users save them."""

from importlib import import_module
from pathlib import Path

from fastelm.tabular.readers.base import ReadOptions, TableReader

__all__ = ["ReadOptions", "TableReader", "open_table"]

PARQUET_READER, TEXT_READER = ("parquet", "ParquetTable"), ("text", "TextTable")
# Module and class by extension. Only the reader in use is imported, with its libraries.
READERS = {
    **dict.fromkeys([".parquet", ".pq"], PARQUET_READER),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], ("workbook", "WorkbookTable")),
    **dict.fromkeys([".arff", ".arff.gz"], ("arff", "ArffTable")),
    ".npy": ("arrays", "NpyTable"),
    ".mat": ("matlab", "MatlabTable"),
}


def open_table(path: Path, options: ReadOptions, target_file: Path | None = None) -> TableReader:
    """Open a table in the format of its extension. An unknown extension means delimited text.

    Parameters
    ----------
    path : Path
        A file, or a directory of Parquet files.
    options : ReadOptions
    target_file : Path, optional
        A second table that holds the targets, with the same rows in the same order.

    Returns
    -------
    TableReader

    Examples
    --------
    >>> size = Path("t.csv").write_text("Trial 7\\nflow;y\\n1,5;2\\n2,5;4\\n")
    >>> table = open_table(Path("t.csv"), ReadOptions())
    >>> batch = table.read_columns(table.columns)
    >>> batch.row_numbers.tolist(), batch.get_numbers("flow").tolist()
    ([3, 4], [1.5, 2.5])
    """
    path.stat()  # raises the operating system's error for a missing file
    if path.is_dir():
        module_name, class_name = PARQUET_READER
    elif path.is_file():
        readers = (r for extension, r in READERS.items() if path.name.lower().endswith(extension))
        module_name, class_name = next(readers, TEXT_READER)
    else:
        raise ValueError(f"{path} is a pipe or a device, not a file")
    table = getattr(import_module(f"{__name__}.{module_name}"), class_name)(path, options)
    if target_file is None:
        return table

    from fastelm.tabular.readers.target_file import JoinedTable

    return JoinedTable(table, target_file, options, open_table)
