"""A random table gives the same arrays in every format and spelling."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

LABELS = ["NA", "None", "SD", "Zürich", "a, b", "it's", 'say "x"', "<100", "温度", "50% off"]


def make_table(rng):
    """Return numbers of any scale with missing cells, a text column, and the target last."""
    row_count = rng.integers(25, 80)
    columns = {"site": rng.choice(rng.permutation(LABELS)[:3], row_count)}
    for index in range(rng.integers(1, 5)):
        values = rng.normal(size=row_count) * 10.0 ** rng.integers(0, 7)
        values = values.round(rng.integers(0, 5))
        columns[f"x {index}"] = np.where(rng.random(row_count) < 0.1, np.nan, values)
    frame = pd.DataFrame(columns).sample(frac=1, axis=1, random_state=rng)
    return frame.assign(y=rng.normal(size=row_count).round(4))


def assert_matches_frame(table, frame):
    inputs = [
        pd.get_dummies(values) if name == "site" else values.fillna(values.mean())
        for name, values in frame.iloc[:, :-1].items()
    ]
    assert_allclose(table.X, np.column_stack(inputs), rtol=1e-12, atol=1e-9)
    assert_array_equal(table.y, frame["y"])


def spell_numbers(frame, rng):
    """Return the frame as text, in one random convention for numbers."""
    marks = str.maketrans(dict(zip(",.", rng.choice([",.", ".,", "\xa0,", "'."]), strict=True)))
    number_format = rng.choice(["{:,}", "{}", "{:.15e}", "{:+}"])
    negative_format = rng.choice(["-{}", "−{}", "({})", "{}-"])
    missing_token = rng.choice(["", "NA", "?", "-", "NaN", "#N/A", "null"])

    def spell_number(value):
        if np.isnan(value):
            return missing_token
        text = number_format.format(abs(value)).translate(marks)
        return negative_format.format(text.lstrip("+")) if value < 0 else text

    return frame.apply(lambda values: values if values.name == "site" else values.map(spell_number))


@pytest.mark.parametrize("seed", range(40))
def test_delimited_text(seed, read):
    rng = np.random.default_rng(seed)
    frame = make_table(rng)
    text = spell_numbers(frame, rng).to_csv(
        sep=str(rng.choice(list(",;\t|"))),
        index=seed % 4 == 0,
        quoting=csv.QUOTE_ALL if rng.random() < 0.3 else csv.QUOTE_MINIMAL,
        lineterminator=str(rng.choice(["\n", "\r\n", "\r"])),
    )
    title = rng.choice(["", "Spring trial\n\n"])
    content = (title + text).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    path = Path("t.csv.gz" if seed % 3 == 0 else "t.csv")
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    table = read(path)
    assert table.features == list(frame)[:-1]
    assert_matches_frame(table, frame)


@pytest.mark.parametrize("seed", range(12))
def test_workbooks(seed, read):
    rng = np.random.default_rng(seed)
    frame = make_table(rng)
    name, engine = [("t.xlsx", "xlsxwriter"), ("t.xlsx", "openpyxl"), ("t.ods", "odf")][seed % 3]
    cells = spell_numbers(frame, rng) if seed % 2 else frame
    offsets = {"startrow": int(rng.integers(3)), "startcol": int(rng.integers(3))}
    cells.to_excel(name, index=False, engine=engine, **offsets)
    assert_matches_frame(read(name), frame)


@pytest.mark.parametrize("seed", range(5))
def test_parquet_and_npy(seed, read):
    frame = make_table(np.random.default_rng(seed))
    frame.astype({"site": "category" if seed % 2 else "str"}).to_parquet("t.pq", row_group_size=7)
    np.save("t.npy", frame.to_records(False, column_dtypes={"site": "U12"}))
    assert_matches_frame(read("t.pq"), frame)
    assert_matches_frame(read("t.npy"), frame)


@pytest.mark.parametrize("seed", range(8))
def test_matlab(seed, read):
    rng = np.random.default_rng(seed)
    frame = make_table(rng).drop(columns="site")
    X, y = frame.to_numpy()[:, :-1], frame[["y"]].to_numpy()
    variables = {"X": X.T if seed & 1 else X, "y": y.T if seed & 2 else y}
    scipy.io.savemat("t.mat", variables, format="4" if seed & 4 else "5", do_compression=True)
    assert_matches_frame(read("t.mat"), frame)


@pytest.mark.parametrize("seed", range(8))
def test_arff(seed, read):
    rng = np.random.default_rng(seed)
    frame, quote, separator = make_table(rng), "'\""[seed % 2], rng.choice([",", ", ", "\t"])

    def format_value(value):
        if isinstance(value, str):
            return quote + value.replace(quote, f"\\{quote}") + quote
        return "?" if np.isnan(value) else str(value)

    nominal = "{" + ",".join(map(format_value, frame["site"].unique())) + "}"
    types = {"site": nominal if seed & 2 else "string"}
    lines = ["% comment", "@RELATION test"]
    lines += [f"@attribute {format_value(name)} {types.get(name, 'REAL')}" for name in frame]
    lines += ["@data", *(separator.join(map(format_value, row)) for row in frame.to_numpy())]
    Path("t.arff").write_text("\n".join(lines), "utf-8")
    table = read("t.arff")
    assert table.features == list(frame)[:-1]
    assert_matches_frame(table, frame)
