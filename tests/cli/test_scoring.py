from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression

from fastelm.cli.scoring import compute_scores
from fastelm.tabular.labeled_data import LabeledData


def score_predictions(actual, predicted):
    model = SimpleNamespace(predict=lambda X: X, __sklearn_tags__=DummyRegressor().__sklearn_tags__)
    return compute_scores(model, LabeledData(np.array(predicted), np.array(actual)), True)[0]


@pytest.mark.parametrize("actual", [[0.1] * 3, [0.3, 0.1 + 0.2, 0.3], [0.0] * 3])
def test_relative_scores_are_undefined_for_constant_test_rows(actual):
    scores = score_predictions(actual, [1.0, 2.0, 3.0])
    assert np.isnan([scores[key] for key in ("r2", "rrse", "scc")]).all()
    assert scores["mae"] == pytest.approx(2 - actual[0])


def test_mape_is_undefined_for_a_rounded_zero():
    assert np.isnan(score_predictions([np.sin(np.pi), 1.0], [0.1, 1.0])["mape"])


def test_scc_is_zero_for_constant_predictions():
    assert score_predictions([0.1, 0.2, 0.7], [0.3] * 3)["scc"] == 0


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_scores_do_not_overflow(scale):
    scores = score_predictions([scale, 5 * scale], [2 * scale, 4 * scale])
    expected = {"r2": 0.75, "mape": 60, "rrse": 0.5, "scc": 1}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert scores["rmse"] / scale == pytest.approx(1)


def test_classification_scores_match_scikit_learn(monkeypatch):
    monkeypatch.setattr("fastelm.tabular.labeled_data.BLOCK_ROWS", 7)
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = np.array(["a", "b", "c"])[X.argmax(axis=1)]
    model = LogisticRegression().fit(X[:, :2], y)
    predicted = model.predict(X[:, :2])
    assert compute_scores(model, LabeledData(X[:, :2], y))[0] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
            "f1": metrics.f1_score(y, predicted, average="macro"),
            "log_loss": metrics.log_loss(y, model.predict_proba(X[:, :2])),
        }
    )
