"""A table reads the same however it was saved, or is rejected with the cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastelm.tabular.notation import Notation
from fastelm.tabular.readers import text


def format_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def insert_line(table, index, line):
    lines = table.splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]]) + "\n"


def add_thousands_marks(frame, separators=",."):
    swap = str.maketrans(",.", separators)
    return frame.assign(load=[f"{value:,}".translate(swap) for value in frame["load"]])


TEXT_FORMATS = {
    "tabs": lambda f: format_csv(f, sep="\t"),
    "bars": lambda f: format_csv(f, sep="|"),
    "semicolons": lambda f: format_csv(f, sep=";"),
    "spaces": lambda f: format_csv(f, sep=" ").replace(" -", "   -"),
    "decimal commas": lambda f: format_csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: format_csv(f, decimal=","),
    "thousands commas": lambda f: format_csv(add_thousands_marks(f)),
    "thousands points": lambda f: format_csv(add_thousands_marks(f, ".,"), sep=";", decimal=","),
    "all quoted": lambda f: format_csv(f, quoting=1),
    "space after comma": lambda f: format_csv(f, quoting=2).replace(",", ", "),
    "crlf": lambda f: format_csv(f).replace("\n", "\r\n"),
    "cr": lambda f: format_csv(f).replace("\n", "\r"),
    "no last newline": lambda f: format_csv(f).rstrip(),
    "title": lambda f: "Plant 7, spring trial\n\n" + format_csv(f),
    "padded title": lambda f: "Spring trial,,,,\n,,,,\n" + format_csv(f),
    "separator hint": lambda f: "sep=;\n" + format_csv(f, sep=";"),
    "units": lambda f: insert_line(format_csv(f), 1, "l/s,kg,,pieces,t"),
    "blank lines": lambda f: insert_line(insert_line(format_csv(f), 9, ""), 50, "  ") + "\n\n",
    "empty rows": lambda f: insert_line(format_csv(f), 9, ",,,,") + ",,,,\n" * 40,
    "trailing separators": lambda f: format_csv(f).replace("\n", ",,\n"),
    "totals": lambda f: format_csv(f) + "Total,1,,2,3\n",
    "statistics": lambda f: (
        format_csv(f) + ",,,,\nTotal,1,,2,3\nAverage:,1,,2,3\n,,,,\nStDev,1,,2,3\n"
    ),
    "code fence": lambda f: f"```csv\n{format_csv(f)}```\n",
    "currency": lambda f: format_csv(f.assign(load=[f"${value:,}" for value in f["load"]])),
    "restarting index": lambda f: f.set_axis(f.index % 40).to_csv(),
    "shuffled index": lambda f: f.set_axis(f.index[::-1] * 3).to_csv(),
    "pandas index": lambda f: f.to_csv(),
}


@pytest.fixture
def reference(frame, read):
    frame.to_csv("reference.csv", index=False)
    table = read("reference.csv")
    assert_array_equal(table.y, frame["output"])
    assert_array_equal(table.X[:, [0, 1, 5]], frame[["flow", "load", "count"]])
    assert_array_equal(table.X[:, 2:5], pd.get_dummies(frame["site"]))
    return table


@pytest.fixture(params=[400, text.BLOCK_BYTES])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(text, "MIN_BATCH_ROWS", 1)


def assert_tables_equal(table, reference):
    assert (table.features, table.targets, table.imputed_counts) == (
        reference.features,
        reference.targets,
        {},
    )
    assert_array_equal(table.X, reference.X)
    assert_array_equal(table.y, reference.y)


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("format_name", TEXT_FORMATS)
def test_text_formats(format_name, frame, read, reference):
    Path("saved.csv").write_bytes(TEXT_FORMATS[format_name](frame).encode())
    assert_tables_equal(read("saved.csv"), reference)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv.gz", pd.DataFrame.to_csv),
        ("t.parquet", pd.DataFrame.to_parquet),
        (
            "t.parquet",
            lambda f, path: f.astype({"site": "category"}).set_axis(f.index**2).to_parquet(path),
        ),
        ("t.xlsx", lambda f, path: f.to_excel(path, index=False, startrow=2, startcol=1)),
        (
            "t.npy",
            lambda f, path: np.save(path, f.to_records(False, column_dtypes={"site": "U12"})),
        ),
    ],
)
def test_binary_formats(name, write, frame, read, reference):
    write(frame, name)
    assert_tables_equal(read(name), reference)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *(
            (encoding, "流量 负荷 地点 数量 产量")
            for encoding in ("utf-8", "utf-8-sig", "utf-16", "gbk")
        ),
        ("cp1252", "Durchfluß Température Ort Stückzahl Größe"),
        ("cp1252", "flow T(°C) site µg output"),
    ],
)
def test_excel_encodings(encoding, names, frame, read):
    frame.set_axis(names.split(), axis=1).to_csv("t.csv", index=False, encoding=encoding)
    table = read("t.csv")
    assert table.features + table.targets == names.split()


@pytest.mark.parametrize("save", [np.savetxt, np.save])
def test_no_header(save, read):
    values = np.random.default_rng(0).normal(size=(30, 3))
    with open("t.npy" if save is np.save else "t.txt", "wb") as file:
        save(file, values)
    table = read(file.name)
    assert table.features == ["column1", "column2"]
    assert_array_equal(np.column_stack([table.X, table.y]), values)


def test_a_named_pandas_index_is_not_the_target(frame, read, reference):
    frame.set_index("flow").to_parquet("t.parquet")
    assert_tables_equal(read("t.parquet"), reference)


def test_row_of_dashes_below_the_header_holds_units(frame, read):
    Path("t.csv").write_text(insert_line(format_csv(frame), 1, "-,-,,-,-"))
    table = read("t.csv")
    assert table.missing_target_count == 0
    assert "row 2 is above the data" in table.notes


def test_a_repeated_name_is_reported(frame, read):
    frame.rename(columns={"count": "flow"}).to_csv("t.csv", index=False)
    assert "called 'flow.1'" in read("t.csv").notes


def test_numbers_as_column_names(read):
    values = np.random.default_rng(0).normal(size=(30, 4))
    pd.DataFrame(values, columns=[900, 910, 920, "fat"]).to_csv("t.csv", index=False)
    assert read("t.csv").features == ["900", "910", "920"]


def test_skipped_rows_are_reported(frame, read):
    Path("t.csv").write_text("Spring trial\n" + TEXT_FORMATS["units"](frame) + "Total,1,,2,3\n")
    notes = read("t.csv").notes
    assert all(text in notes for text in ("Spring trial", "l/s", "row 124 sums up"))


@pytest.mark.usefixtures("any_block_size")
def test_a_quoted_line_break_may_span_blocks(frame, read):
    frame["site"] = frame["site"].str.replace(" ", "\n\n")
    frame.to_csv("t.csv", index=False)
    assert_array_equal(read("t.csv").y, frame["output"])


def test_sheets(frame, read):
    with pd.ExcelWriter("t.xlsx") as workbook:
        pd.DataFrame(["see the next sheet"]).to_excel(workbook, sheet_name="notes", index=False)
        frame.to_excel(workbook, sheet_name="all", index=False)
        frame[:50].to_excel(workbook, sheet_name="some", index=False)
    assert [len(read("t.xlsx", *arguments).y) for arguments in ([], ["--sheet", "some"])] == [
        120,
        50,
    ]
    assert "['notes', 'some']" in read("t.xlsx").notes
    with pytest.raises(ValueError, match="no sheet 'other'"):
        read("t.xlsx", "--sheet", "other")


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1.5,oops,east,3,4.5", "row 71, column 'load': 'oops'"),
        ("1.5,inf,east,3,4.5", "row 71, column 'load': 'inf'"),
        ("1.5,12%,east,3,4.5", "row 71, column 'load': '12%'"),
        ('1.5,"2,5",east,3,4.5', "row 71, column 'load'.*`decimal"),
        ("1.5,2,east,3,#DIV/0!", "row 71, column 'output'"),
        ("1.5,2,east,3", "row 71 should have 5 cells, and has 4"),
        ("1.5,2,east,3,4,5", "row 71 should have 5 cells, and has 6"),
        ('1.5,2,"east,3,4', "row 71 has a misplaced or unclosed quote"),
        ("flow,load,site,count,output", "row 71, column 'output'"),
    ],
)
def test_a_bad_row_is_named(line, cause, frame, read):
    Path("t.csv").write_text(insert_line(insert_line(format_csv(frame), 5, ""), 70, line))
    with pytest.raises(ValueError, match=cause):
        read("t.csv")


def test_ambiguous_decimal_mark_needs_the_decimal_option(read):
    Path("t.csv").write_text("a;b\n" + "".join(f"{n},250;{n % 3}\n" for n in range(2, 12)))
    with pytest.raises(ValueError, match=r"'2,250'.*`decimal"):
        read("t.csv")
    assert [read("t.csv", "--decimal", mark).X[0, 0] for mark in ",."] == [2.25, 2250]


def test_unlabeled_sum_row_is_rejected(frame, read):
    numbers = frame.drop(columns="site")
    pd.concat([numbers, numbers.sum().to_frame().T]).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="row 122 is the sum"):
        read("t.csv")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b\n", "no rows of data"),
        ("t.csv", b"a\n1\n2\n", "no column besides the target"),
        ("t.csv", bytes(range(256)) * 9, "not text"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "not a complete gzip"),
        ("t.xlsx", b"a,b\n1,2\n", "can't be read as a workbook"),
        ("t.parquet", b"PAR1 cut", "not a Parquet file"),
        ("t.npy", b"", "not a complete .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_files_are_rejected(name, content, cause, read):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read(name)


@pytest.mark.parametrize("name", ["CO₂", "µ", "°C", "é", "Ω", "m²", "温", "→"])
def test_utf8_with_one_non_ascii_character(name, frame, read):
    frame.rename(columns={"load": name}).to_csv("t.csv", index=False)
    assert read("t.csv").features[1] == name


def test_utf8_after_an_ascii_sample(frame, read, monkeypatch):
    monkeypatch.setattr("fastelm.tabular.readers.text_file.SAMPLE_BYTES", 200)
    frame.loc[100:, "site"] = "Zürich"
    frame.to_csv("t.csv", index=False)
    assert "Zürich" in read("t.csv", "--task", "classify", "--target", "site").y


@pytest.mark.parametrize(
    ("header", "mean", "expected_features"),
    [
        (",400,410", 0, ["400"]),
        (",400,410", 405, ["400"]),
        ("sample,410.5,400.5,390.5", 0, ["410.5", "400.5"]),
        (",400,410,420,430,440", 420, ["400", "410", "420", "430"]),
    ],
)
def test_header_of_numbers(header, mean, expected_features, read):
    values = np.random.default_rng(0).normal(mean, 20, (30, header.count(",")))
    labels = [f"S{index}" if header[0] != "," else index for index in range(30)]
    Path("t.csv").write_text(f"{header}\n" + pd.DataFrame(values, labels).to_csv(header=False))
    table = read("t.csv")
    assert table.features == expected_features
    assert_array_equal(np.column_stack([table.X, table.y]), values)


def test_header_of_numbers_with_an_unnamed_target(read):
    values = np.random.default_rng(0).normal(size=(30, 3))
    pd.DataFrame(values, columns=[400, 410, ""]).to_csv("t.csv", index=False)
    assert read("t.csv").features == ["400", "410"]


def test_increasing_first_row_with_a_missing_cell_is_data(read):
    values = np.random.default_rng(0).normal([10, 20, 30], 1, (30, 3))
    values[0, 0] = np.nan
    pd.DataFrame(values).to_csv("t.csv", index=False, header=False)
    assert_array_equal(read("t.csv").y, values[:, -1])


def test_text_table_without_a_header(read):
    labels = np.random.default_rng(0).choice(list("abc"), (30, 3))
    pd.DataFrame(labels).to_csv("t.csv", index=False, header=False)
    assert_array_equal(read("t.csv", "--task", "classify").y, labels[:, -1])


@pytest.mark.parametrize("labels", [["SD"], ["Max"], ["MAX", "MIN"], ["Average"] * 2])
def test_final_row_with_a_category_like_a_statistic_is_data(labels, frame, read):
    frame.loc[120 - len(labels) :, "site"] = labels
    frame.set_index("site").to_csv("t.csv")
    assert_array_equal(read("t.csv").y, frame["output"])


@pytest.mark.parametrize(("label", "statistic"), [("SD", "std"), ("Max", "max"), ("Total", "sum")])
def test_statistic_below_a_text_column_is_skipped(label, statistic, frame, read):
    table = frame.set_index("site").astype(float)
    table.loc[label] = table.agg(statistic).round(2)
    table.to_csv("t.csv")
    assert_array_equal(read("t.csv").y, frame["output"])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["12.3%", "-5 %", "NA"], [0.123, -0.05, np.nan]),
        (["$1,200.50", "($3)", "-$4"], [1200.5, -3, -4]),
        (["１２.５", "−3", "4-", "1\xa0000"], [12.5, -3, -4, 1000]),
    ],
)
def test_formatted_numbers(texts, expected):
    values, invalid_indices = Notation(".").parse_numbers(pa.array(texts))
    assert_array_equal(values, expected)
    assert len(invalid_indices) == 0


@pytest.mark.parametrize("texts", [["1", "10²"], ["1", "2%"], ["1", "1 2"], ["$1", "€2"]])
def test_ambiguous_numbers_are_invalid(texts):
    assert 1 in Notation(".").parse_numbers(pa.array(texts)).invalid_indices


@pytest.mark.parametrize("path", ["parts", "parts/part.0.parquet"])
def test_parquet_written_by_dask(path, frame, read):
    dask_dataframe = pytest.importorskip("dask.dataframe")
    frame.index = frame.index.to_numpy() * 3
    dask_dataframe.from_pandas(frame, npartitions=12).to_parquet("parts")
    table = read(path)
    assert table.features == list(frame)[:-1]
    assert_array_equal(table.y, frame["output"][: 120 if path == "parts" else 10])


def test_parquet_partitioned_by_a_column(frame, read):
    frame.to_parquet("parts", partition_cols=["site"])
    table = read("parts", "--task", "classify", "--target", "site")
    assert_array_equal(table.y, frame["site"].sort_values())
