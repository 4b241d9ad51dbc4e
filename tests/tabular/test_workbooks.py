"""Merged cells, formulas, numbers stored as text and stray cells."""

import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("name", ["t.xlsx", "t.ods"])
def test_vertically_merged_cells_fill_their_rows(name, frame, read):
    frame = frame.assign(count=frame["count"] % 3).sort_values(["site", "count"])
    frame = frame[["site", "count", "flow", "load", "output"]]
    frame.to_csv("t.csv", index=False)
    frame.set_index(["site", "count", "flow"]).to_excel(name, startrow=2, startcol=1)
    table = read(name)
    assert table.imputed_counts == {}
    assert_array_equal(table.X, read("t.csv").X)


def test_merged_title_is_not_a_header_and_merged_values_fill_their_columns(frame, read):
    frame.loc[:1, ["flow", "load"]] = None
    with pd.ExcelWriter("t.xlsx", engine="xlsxwriter") as writer:
        frame.to_excel(writer, index=False, startrow=1)
        writer.sheets["Sheet1"].merge_range("A1:E1", "Spring trial")
        writer.sheets["Sheet1"].merge_range("A3:B4", 1.5)
    table = read("t.xlsx")
    assert table.features == list(frame)[:-1]
    assert_array_equal(table.X[:2, :2], 1.5)


@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
@pytest.mark.parametrize("column", ["load", "output"])
def test_uncalculated_formulas_are_rejected_in_used_columns(engine, column, frame, read):
    formulas = [f"=A{number}*2" for number in range(2, 122)]
    frame.assign(**{column: formulas}).to_excel("t.xlsx", index=False, engine=engine)
    with pytest.raises(ValueError, match=f"row 2, column '{column}' .* never calculated"):
        read("t.xlsx")
    assert len(read("t.xlsx", "--drop", column).y) == 120


def test_calculated_formulas_and_an_uncalculated_total_row(frame, read):
    frame.loc[0, "output"] = 0
    with pd.ExcelWriter("t.xlsx", engine="xlsxwriter") as writer:
        frame.to_excel(writer, index=False)
        sheet = writer.sheets["Sheet1"]
        for row_index, value in enumerate(frame["output"], 1):
            sheet.write_formula(row_index, 4, f"={value}", None, value)
        sheet.write_row(121, 0, ["Total", "=SUM(B2:B121)"])
    assert_array_equal(read("t.xlsx").y, frame["output"])


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_numbers_stored_as_text(marks, frame, read):
    texts = [f"{value:,}".translate(str.maketrans(",.", marks)) for value in frame["load"]]
    frame.assign(load=texts).to_excel("t.xlsx", index=False)
    assert_array_equal(read("t.xlsx").X[:, :2], frame[["flow", "load"]])


def write_stray_cell(path, frame, sheet_name):
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        frame.to_excel(writer, index=False)
        sheet = writer.sheets.get(sheet_name) or writer.book.add_worksheet(sheet_name)
        sheet.write(0, 0, "flow")
        sheet.write(999_999, 89, "x")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_stray_cell_is_rejected_in_bounded_memory(frame):
    write_stray_cell("t.xlsx", frame, "Sheet1")
    script = """
from pathlib import Path
from fastelm.tabular.readers import ReadOptions, open_table
try:
    open_table(Path(sys.argv[1]), ReadOptions())
except ValueError as error:
    print(error, Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    command = [sys.executable, "-c", f"import sys{script}", Path("t.xlsx").absolute()]
    output = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
    assert "row 1000000 and column 90" in output
    assert int(output.split()[-1]) < 500_000


def test_stray_cell_in_another_sheet_is_not_loaded(frame, read):
    write_stray_cell("t.xlsx", frame, "notes")
    assert len(read("t.xlsx").y) == 120


def test_distant_formatted_cell_is_not_a_stray_value(frame, read):
    frame.to_excel("t.xlsx", index=False)
    workbook = openpyxl.load_workbook("t.xlsx")
    workbook.active.cell(500_000, 90).number_format = "0.0"
    workbook.save("t.xlsx")
    assert len(read("t.xlsx").y) == 120
