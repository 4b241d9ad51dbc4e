"""Output formats hold every value exactly, or reject the table."""

import datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest

from fastelm.tabular.writers import write_table


def write_column(name, values):
    write_table(Path(name), iter([pa.table({"key": values, "prediction": [0.5] * len(values)})]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([7, 2**62 + 1, 10**15 + 1, None], [7, str(2**62 + 1), str(10**15 + 1), None]),
        ([Decimal(10**20 + 1), Decimal(3)], [str(10**20 + 1), 3]),
        ([datetime.date(1850, 1, 2)], ["1850-01-02"]),
        (pa.array([10**9 + 1], pa.timestamp("ns")), [datetime.datetime(1970, 1, 1, 0, 0, 1)]),
        ([[1, 2]], ["[1, 2]"]),
        (["x" * 32_767, "007"], ["x" * 32_767, "007"]),
    ],
)
def test_workbook_cells_are_exact(values, expected):
    write_column("out.xlsx", values)
    rows = list(openpyxl.load_workbook("out.xlsx").active.values)
    assert rows[1:] == [(value, 0.5) for value in expected]


def test_text_too_long_for_a_cell_is_rejected():
    with pytest.raises(ValueError, match=r"row 3 .* more than 32,767 characters"):
        write_column("out.xlsx", ["a", "x" * 40_000])
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "extension", ["feather", "h5", "csv.zip", "parquet.gz", "xlsx.gz", "csv.bz2", "xls", "mat"]
)
def test_unknown_extension_is_rejected(extension):
    with pytest.raises(ValueError, match=r"formats are \.csv, .*\.parquet and \.xlsx"):
        write_column(f"out.{extension}", [1])
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("name", ["out", "out.CSV", "out.v1.txt"])
def test_text_extensions(name):
    write_column(name, [1])
    assert Path(name).read_text() == "key,prediction\n1,0.5\n"
