"""Row samples: the search evaluates fewer rows, and selects nearly as good a layer."""

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from fastelm.data import folds
from fastelm.data.sampling import sample_source
from fastelm.data.source import LocalSource, RowSelection
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data(20_000)


def test_sample_follows_weights_and_keeps_small_segments():
    weights = np.where(np.arange(len(y)) % 2, 0.0, 1.0 + 9 * (X[:, 0] > 0))
    weights[100] = 5000
    fold_assignment = folds.build_holdout(np.arange(len(y)) >= len(y) - 40)
    source = LocalSource([RowSelection(X, y[:, np.newaxis], weights)])
    (sample,) = sample_source(source, fold_assignment, 1000, seed=0).selections
    assert 900 < sample.row_count < 1100
    assert weights[sample.indices].all()
    assert {100, *range(len(y) - 40, len(y), 2)} <= set(sample.indices)
    mean = np.average(X[sample.indices, 0], weights=sample.weights)
    assert mean == pytest.approx(np.average(X[:, 0], weights=weights), abs=0.04)


def test_polish_split_validates_on_later_rows():
    (fold_assignment,) = folds.build_folds_from_splits(TimeSeriesSplit(20).split(X), len(y))
    labels = folds.build_single_split(
        fold_assignment, np.bincount(fold_assignment.labels), 0
    ).labels
    assert (np.diff(labels.astype(int)) >= 0).all()
    assert 0.15 <= (labels == folds.VALIDATION).mean() < 0.2


def test_sampled_search_is_within_3_percent_of_full_search(build_model):
    sampled, full = (build_model(n_iter=1, search_rows=rows).fit(X, y) for rows in ("auto", None))
    assert sampled.diagnostics_["search_rows"] < full.diagnostics_["search_rows"] == len(y)
    assert compute_rmse(sampled, X, y) < 1.03 * compute_rmse(full, X, y)
    assert sampled.scores_["swarm"] == pytest.approx(compute_rmse(sampled, X, y), rel=0.01)
