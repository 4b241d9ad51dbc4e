"""The choice of test rows, and what the encoding learns from the training rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastelm.data.serial_dependence import detect_serial_dependence
from fastelm.tabular.dataset import ColumnOptions, assign_roles
from fastelm.tabular.readers import ReadOptions, open_table
from fastelm.tabular.row_roles import TEST, TRAIN, UNUSED, assign_split_roles
from fastelm.tabular.split import split_dataset


def split_table(values, method="auto", classify=False, ordinal=False):
    pd.DataFrame(values).rename(columns=str).to_parquet("t.parquet")
    table = open_table(Path("t.parquet"), ReadOptions())
    dataset = assign_roles(table, ColumnOptions(classify=classify))
    return split_dataset(dataset, method, 0.2, seed=0, ordinal=ordinal)


def count_shared_rows(split):
    return len(set(map(tuple, split.train.X)) & set(map(tuple, split.test.X)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_random_split_keeps_class_proportions():
    strata = np.repeat([0, 1, 2, -1], [80, 20, 1, 5])
    roles = assign_split_roles(strata, 0.25, seed=0)
    assert np.bincount(strata[roles == TEST]).tolist() == [20, 5]
    assert roles[100:].tolist() == [TRAIN] + [UNUSED] * 5


def test_auto_takes_the_last_rows_of_a_log(rng):
    walks = rng.normal(size=(400, 4)).cumsum(axis=0)
    split = split_table(walks)
    assert split.method == "last"
    assert_array_equal(split.test.y, walks[320:, -1])
    assert split_table(rng.permutation(walks)).method == "random"


@pytest.mark.parametrize("in_memory_bytes", [0, 1 << 20])
def test_random_split_shuffles_training_rows_of_log(in_memory_bytes, monkeypatch, rng):
    monkeypatch.setattr("fastelm.tabular.split.IN_MEMORY_BYTES", in_memory_bytes)
    walks = rng.normal(size=(400, 4)).cumsum(axis=0)
    train = split_table(walks, "random").train
    assert not detect_serial_dependence(train.X, train.y)
    assert len(set(map(tuple, np.column_stack([train.X, train.y]))) & set(map(tuple, walks))) == 320


@pytest.mark.parametrize("column", [0, -1])
def test_auto_is_random_for_a_sorted_table(column, rng):
    X = rng.uniform(-2, 2, (400, 3))
    values = np.column_stack([X, np.sin(3 * X[:, 0]) + 0.3 * X[:, 1]])
    assert split_table(values[values[:, column].argsort()]).method == "random"


def test_auto_is_random_if_a_class_occurs_only_in_the_last_rows(rng):
    labels = np.where(np.arange(400) < 380, np.arange(400) // 30 % 2, 2)
    walks = np.column_stack([rng.normal(size=(400, 3)).cumsum(axis=0), labels])
    assert split_table(walks, classify=True).method == "random"
    assert split_table(walks[:380], classify=True).method == "last"


@pytest.mark.parametrize("order", ["adjacent", "shuffled", "bootstrap"])
@pytest.mark.parametrize("classify", [False, True])
def test_rows_with_equal_features_share_a_side(order, classify, frame, rng):
    indices = {
        "adjacent": np.arange(120).repeat(4),
        "shuffled": rng.permutation(np.arange(120).repeat(4)),
        "bootstrap": rng.integers(120, size=480),
    }[order]
    frame.loc[::7, "flow"] = np.nan
    rows = frame.iloc[indices].reset_index(drop=True).reset_index(names="id")
    rows["output"] += rng.normal(0, 0.2, 480)
    rows["output"] = (rows["output"] > 1).astype(int) if classify else rows["output"]
    split = split_table(rows, classify=classify)
    assert (split.method, count_shared_rows(split)) == ("random", 0)
    assert abs(len(split.test) - 96) <= 6


def test_last_rows_do_not_split_adjacent_replicates(rng):
    split = split_table(rng.normal(size=(23, 3)).repeat(5, axis=0), "last")
    assert (len(split.test), count_shared_rows(split)) == (25, 0)


def test_dominant_group_stays_in_the_training_set(rng):
    values = rng.normal(size=(200, 3))
    values[:120, :2] = 0
    split = split_table(rng.permutation(values))
    assert (len(split.test), count_shared_rows(split)) == (40, 0)


def test_few_feature_levels_are_not_grouped(rng):
    levels = rng.integers(3, size=200)
    split = split_table(np.column_stack([levels, levels + rng.normal(size=200)]))
    assert count_shared_rows(split) == 3


def test_large_table_is_inspected_by_its_first_rows(rng, monkeypatch):
    monkeypatch.setattr("fastelm.tabular.row_roles.MAX_GROUPED_CELLS", 0)
    monkeypatch.setattr("fastelm.tabular.row_roles.SAMPLE_CELLS", 1200)
    assert split_table(rng.normal(size=(900, 4)).cumsum(axis=0)).method == "last"


def test_bounds_flag_far_values_despite_a_training_outlier(frame):
    frame.loc[0, "flow"] = 999_999
    frame["count"] = 0.1
    split = split_table(frame, "last")
    X = split.test.X.copy()
    assert not split.encoding.find_out_of_range(X).any()
    X[:3, 0], X[3, 1], X[4, -1] = [2.5, 9, split.encoding.features[0].fill[0]], -1e5, 0.2
    assert np.argwhere(split.encoding.find_out_of_range(X)).tolist() == [[1, 0], [3, 1], [4, 3]]


def test_ordinal_encoding_keeps_missing_cells(frame):
    frame.loc[0, ["flow", "site"]] = None
    split = split_table(frame, "last", ordinal=True)
    expected = frame.assign(site=frame["site"].map({"east": 0, "north side": 1, "south": 2}))
    assert_array_equal(split.train.X, expected.iloc[:96, :-1])
    assert split.encoding.categorical_indices == [2]
