"""Test and training scores, accumulated in blocks because the rows may not fit in memory."""

import time
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import confusion_matrix

from fastelm.progress import log_duration
from fastelm.tabular.labeled_data import LabeledData

type Scores = dict[str, Any]

SCORE_LABELS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "mape": "MAPE %",
    "bias": "bias",
    "rrse": "RRSE",
    "scc": "SCC",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "macro F1",
    "log_loss": "log loss",
}
EPSILON = np.finfo(float).eps
ROUNDING_TOLERANCE = 16 * EPSILON  # a difference below this, relative to max |y|, counts as zero


def measure_fit(model: Any, train: LabeledData) -> float:
    """Fit `model`, and return the elapsed seconds."""
    with log_duration(f"fitting {type(model).__name__}"):
        start = time.perf_counter()
        model.fit(train.X, train.y)
        return time.perf_counter() - start


def compute_scores(model: Any, rows: LabeledData, is_switching: bool = False) -> list[Scores]:
    """Return the scores of each target. An undefined score is NaN.

    R², RRSE and SCC are undefined for a constant target, and MAPE for a target with a zero.
    """
    if is_classifier(model):
        return [_compute_classification_scores(model, rows)]
    # A power of two near max |y| scales exactly, and keeps the squares from overflowing.
    low, high = np.atleast_1d(rows.y.min(axis=0), rows.y.max(axis=0))
    max_abs = np.maximum(high, -low)
    scales = np.ldexp(0.5, np.frexp(max_abs)[1])
    target_means, sums = rows.y.mean(axis=0) / scales, np.zeros(1)
    for block in rows.iterate_blocks():
        y = block.y.reshape(len(block), -1) / scales
        errors, deviations = model.predict(block.X).reshape(y.shape) / scales - y, y - target_means
        relative_errors = np.abs(errors / np.where(np.abs(y) <= ROUNDING_TOLERANCE, np.nan, y))
        terms = errors, errors**2, abs(errors), relative_errors, deviations**2, deviations * errors
        sums = sums + np.array([term.sum(axis=0) for term in terms])
    bias, mse, mae, relative_error, variance, covariance = sums / len(rows)
    bias[abs(bias) <= ROUNDING_TOLERANCE] = 0
    variance[high - low <= ROUNDING_TOLERANCE * max_abs] = np.nan
    scores = {
        "rmse": np.sqrt(mse) * scales,
        "mae": mae * scales,
        "r2": 1 - mse / variance,
        "mape": 100 * relative_error,
        "bias": bias * scales,
    }
    if is_switching:
        prediction_variance = variance + 2 * covariance + mse - bias**2
        prediction_variance[prediction_variance <= ROUNDING_TOLERANCE * variance] = np.inf
        scores["rrse"] = np.sqrt(mse / variance)
        scores["scc"] = np.minimum((variance + covariance) ** 2 / variance / prediction_variance, 1)
    return [{key: float(scores[key][index]) for key in scores} for index in range(len(scales))]


def average_scores(scores: list[Scores]) -> Scores:
    return {key: float(np.mean([entry[key] for entry in scores])) for key in scores[0]}


def _compute_classification_scores(model: Any, rows: LabeledData) -> Scores:
    labels = np.union1d(model.classes_, rows.y)
    counts, total_log_loss = np.zeros((len(labels), len(labels)), int), 0.0
    for block in rows.iterate_blocks():
        counts += confusion_matrix(block.y, model.predict(block.X), labels=labels)
        is_actual_class = block.y[:, np.newaxis] == model.classes_
        probabilities = model.predict_proba(block.X).sum(axis=1, where=is_actual_class, dtype=float)
        total_log_loss -= np.log(np.maximum(probabilities, EPSILON)).sum()
    correct, actual, predicted = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
    is_actual, is_actual_or_predicted = actual > 0, actual + predicted > 0
    return {
        "accuracy": correct.sum() / len(rows),
        "balanced_accuracy": np.mean(correct[is_actual] / actual[is_actual]),
        "f1": np.mean(
            2 * correct[is_actual_or_predicted] / (actual + predicted)[is_actual_or_predicted]
        ),
        "log_loss": total_log_loss / len(rows),
    }
