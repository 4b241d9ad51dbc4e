"""Attribute types, sparse rows and errors of ARFF files."""

from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from fastelm.tabular.readers import ReadOptions, open_table

HEADER = """@relation plant
@attribute time date "dd/MM/yyyy HH'h'"
@attribute level{3, 1, 2}
@attribute flow integer [0, 9]
@attribute y numeric

@DATA
"""


def write_arff(rows):
    Path("t.arff").write_text(HEADER + rows)
    return Path("t.arff")


def test_declared_types_decide_the_features(read):
    table = read(write_arff("".join(f"?, {n % 3 + 1}, {n % 2}, {n} % note\n" for n in range(6))))
    assert (table.features, list(table.excluded)) == (["level", "flow"], ["time"])
    assert_array_equal(table.X[:3], [[1, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 0]])


def test_dates_become_iso_text_with_their_line_numbers():
    table = open_table(write_arff("'01/02/2024 13h',1,2,3\n% note\n\n?,1,2,3\n"), ReadOptions())
    batch = table.read_columns(["time"])
    assert batch.get_texts("time").to_pylist() == ["2024-02-01 13:00:00", None]
    assert batch.row_numbers.tolist() == [8, 11]


def test_sparse_rows_default_to_zero_and_the_first_label():
    table = open_table(write_arff("{1 '2', 3 4.5}\n{}\n{2 ?}\n"), ReadOptions())
    batch = table.read_columns(table.columns)
    assert batch.get_texts("level").to_pylist() == ["2", "3", "3"]
    assert batch.get_texts("flow").to_pylist() == ["0", "0", None]
    assert batch.get_numbers("y").tolist() == [4.5, 0, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + "?,1,2", "row 8 should have 4 cells, and has 3"),
        (HEADER + "'?,1,2,3", "row 8 has an unclosed quote"),
        (HEADER + "?,1,2,3,{5}", "row 8 has an instance weight"),
        (HEADER + "{4 1}", "row 8 is not a valid sparse row"),
        (HEADER, "no rows of data"),
        (HEADER.replace("numeric", "relational"), "'y' has the unsupported type 'relational'"),
        (HEADER.replace("@DATA", ""), "no @data line"),
        ("a,b\n1,2\n", "line 1 is not an ARFF declaration"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_files_are_rejected(content, cause, read):
    Path("t.arff").write_text(content)
    with pytest.raises(ValueError, match=cause):
        read("t.arff")
