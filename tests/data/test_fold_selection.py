from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastelm.data.fold_selection import select_folds
from fastelm.data.folds import build_k_fold, partition_k_fold
from fastelm.data.serial_dependence import detect_serial_dependence
from fastelm.data.source import LocalSource
from tests.problems import make_nonlinear_data, make_process_log


def get_labels(X, y, cv=5):
    folds, strategy = select_folds(LocalSource.from_arrays(X, y), cv)
    return np.resize(folds.labels, len(y)), strategy


@pytest.mark.parametrize("row_count", [150, 1000, 20_000])
@pytest.mark.parametrize("seed", range(3))
def test_logs_are_detected_unless_shuffled(row_count, seed):
    X, y = make_process_log(row_count, seed)
    assert detect_serial_dependence(X, y)
    assert detect_serial_dependence(np.column_stack([np.arange(row_count), X]), y)
    order = np.random.default_rng(seed).permutation(row_count)
    assert not detect_serial_dependence(X[order], y[order])


def test_missing_values_do_not_hide_a_log():
    X, y = make_process_log(1000)
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    assert detect_serial_dependence(X, y)


@pytest.mark.parametrize(("feature_count", "noise"), [(1, 0.0), (2, 0.01), (5, 0.1)])
@pytest.mark.parametrize("column", [0, -1])
@pytest.mark.parametrize("sign", [1, -1])
def test_sorted_tables_are_not_logs(feature_count, noise, column, sign):
    X, y = make_nonlinear_data(800, feature_count, noise)
    order = np.argsort(sign * np.column_stack([X, y])[:, column])
    assert not detect_serial_dependence(X[order], y[order])


def test_rows_sorted_by_class_are_not_a_log():
    rng, labels = np.random.default_rng(0), np.arange(40).repeat(15)
    X = 3 * rng.normal(size=(40, 4))[labels] + rng.normal(size=(600, 4))
    assert not detect_serial_dependence(X, np.eye(40)[labels])


def test_factorial_design_is_not_a_log():
    X = np.array(list(product(np.linspace(-1, 1, 8), repeat=3)))
    assert not detect_serial_dependence(X, X[:, 0] ** 2 + X[:, 0] * X[:, 1])


def test_logs_get_contiguous_folds():
    X, y = make_process_log(500)
    assert_array_equal(get_labels(X, y)[0], np.arange(5).repeat(100))
    assert_array_equal(get_labels(X, y, cv=0.2)[0], np.arange(500) >= 400)


@pytest.mark.parametrize(
    ("make_data", "expected"), [(make_nonlinear_data, "grouped"), (make_process_log, "contiguous")]
)
def test_adjacent_replicates_share_a_fold(make_data, expected):
    X, y = (array.repeat(3, axis=0) for array in make_data(301))
    labels, strategy = get_labels(X, y + np.random.default_rng(0).normal(0, 0.01, len(y)))
    assert strategy == expected
    assert_array_equal(labels, labels[::3].repeat(3))
    assert np.bincount(labels).min() == 180


def test_partitioned_folds_validate_on_the_same_rows():
    folds = build_k_fold(100)
    masks = [
        (train[labels], validate[labels])
        for labels, matrices in partition_k_fold(folds)
        for train, validate in zip(*matrices, strict=True)
    ]
    expected = np.arange(100)[:, np.newaxis] == folds.labels
    assert_array_equal(masks, np.stack([~expected, expected], axis=1))
