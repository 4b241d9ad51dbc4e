"""Targets from a second file."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("y.csv", lambda y, path: y.to_csv(path, index=False)),
        ("y.csv", lambda y, path: y.to_csv(path, index=False, header=False)),
        ("y.csv", lambda y, path: y.rename(None).to_csv(path, index=False)),
        ("y.csv", lambda y, path: y.to_csv(path, sep=";", decimal=",")),
        ("y.xlsx", lambda y, path: y.to_excel(path, index=False)),
        ("y.npy", lambda y, path: np.save(path, y)),
        ("y.mat", lambda y, path: savemat(path, {"y": y.to_numpy()})),
    ],
)
@pytest.mark.parametrize("has_index", [False, True])
def test_targets_join_by_row(name, write, has_index, frame, read):
    frame.to_csv("t.csv", index=False)
    write(frame.pop("output"), name)
    frame.to_csv("X.csv", index=has_index)
    table, expected = read("X.csv", "--target-file", name), read("t.csv")
    assert_array_equal(table.X, expected.X)
    assert_array_equal(table.y, expected.y)


def test_text_labels_without_a_header(frame, read):
    frame.drop(columns="site").to_parquet("X.parquet")
    frame["site"].to_csv("y.txt", index=False, header=False)
    table = read("X.parquet", "--target-file", "y.txt", "--task", "classify")
    assert_array_equal(table.y, frame["site"])


def test_several_targets_without_headers(read):
    values = np.random.default_rng(0).normal(size=(30, 5))
    np.savetxt("X.txt", values[:, :3])
    np.savetxt("y.txt", values[:, 3:])
    assert_array_equal(read("X.txt", "--target-file", "y.txt").y, values[:, 3:])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(slice(1, None), "has 120 rows, but y.csv has 119"), (slice(None, None, -1), "column 'id'")],
)
def test_other_rows_are_rejected(rows, cause, frame, read):
    frame.pop("output")[rows].to_csv("y.csv", index_label="id")
    frame.to_csv("X.csv", index_label="id")
    with pytest.raises(ValueError, match=cause):
        read("X.csv", "--target-file", "y.csv")


def test_four_files_give_the_scores_of_one(cli, frame):
    frame.to_csv("t.csv", index=False)
    for suffix, rows in {"": frame[:96], "_test": frame[96:]}.items():
        rows.drop(columns="output").to_csv(f"X{suffix}.csv", index=False)
        np.save(f"y{suffix}.npy", rows["output"])
    command = ["fit", "X.csv", "--target-file", "y.npy", "--model", "elm"]
    scores = cli.json(*command, "--test-file", "X_test.csv", "--test-target-file", "y_test.npy")
    assert scores["test"] == cli.json("fit", "t.csv", "--model", "elm", "--split", "last")["test"]
    assert "is an input" in cli.error(*command, "-o", "y.npy")
