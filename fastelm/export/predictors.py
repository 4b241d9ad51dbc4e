"""Prediction from a model file without importing scikit-learn, which takes longer than a small job.

Each class holds a file's fitted attributes, and has the estimator's prediction methods. They call
the same functions as the estimator does, but skip its validation: X must be an encoded float64
matrix with `n_features_in_` columns.
"""

import os
from typing import Any

import numpy as np

from fastelm.auto.model import AutoPredictor
from fastelm.elm.calibration import Calibration, compute_probabilities, select_classes
from fastelm.elm.intervals import compute_intervals
from fastelm.elm.prediction import Predictor
from fastelm.export.consistency import check_consistent
from fastelm.export.model_file import read_model_file, restore_estimator, restore_state
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.threads import limit_threads


class NetworkPredictor:
    """The prediction of `ELMRegressor`."""

    network_class: Any = Predictor
    intercept_: Any

    def __init__(self, attributes: dict[str, Any], n_jobs: int | None) -> None:
        vars(self).update(attributes)
        self.n_jobs = n_jobs

    def compute_outputs(self, X: Floats) -> Floats:
        """Return the outputs, without a target axis if the training target had none."""
        with limit_threads(self.n_jobs):
            outputs = self.network_class.from_attributes(vars(self)).predict(X)
        return outputs.reshape(len(X), *np.shape(self.intercept_))

    def predict(self, X: Floats) -> np.ndarray:
        return self.compute_outputs(X)


class IntervalPredictor(NetworkPredictor):
    """The prediction of `PSOELMRegressor`."""

    intervals_: Any

    def predict_interval(self, X: Floats, coverage: float) -> Floats:
        outputs = self.compute_outputs(X)
        bounds = compute_intervals(self.intervals_, X, outputs.reshape(len(X), -1), coverage)
        return bounds.reshape(*outputs.shape, 2)


class ClassPredictor(NetworkPredictor):
    """The prediction of `ELMClassifier` and `PSOELMClassifier`."""

    classes_: np.ndarray
    calibration_: Calibration

    def predict(self, X: Floats) -> np.ndarray:
        return self.classes_[select_classes(self.compute_outputs(X))]

    def predict_proba(self, X: Floats) -> Floats:
        return compute_probabilities(self.compute_outputs(X), self.calibration_)


class AutoIntervalPredictor(NetworkPredictor):
    """The prediction of `AutoELMRegressor`."""

    network_class = AutoPredictor

    def predict_interval(self, X: Floats, coverage: float) -> Floats:
        with limit_threads(self.n_jobs):
            bounds = AutoPredictor.from_attributes(vars(self)).predict_interval(X, coverage)
        return bounds.reshape(len(X), *np.shape(self.intercept_), 2)


class AutoClassPredictor(ClassPredictor):
    """The prediction of `AutoELMClassifier`."""

    network_class = AutoPredictor


PREDICTOR_BY_ESTIMATOR = {
    "ELMRegressor": NetworkPredictor,
    "PSOELMRegressor": IntervalPredictor,
    "ELMClassifier": ClassPredictor,
    "PSOELMClassifier": ClassPredictor,
    "AutoELMRegressor": AutoIntervalPredictor,
    "AutoELMClassifier": AutoClassPredictor,
}


def load_predictor(path: str | os.PathLike[str]) -> Any:
    """Read a model file as `load` does, with a predictor in place of an estimator that has one."""
    return read_model_file(path, _restore_predictor)


def _restore_predictor(
    version: int, estimator: str, parameters: dict[str, Any], state: dict[str, Any]
) -> Any:
    if estimator not in PREDICTOR_BY_ESTIMATOR:
        return restore_estimator(version, estimator, parameters, state)
    attributes = restore_state(version, state)
    predictor = PREDICTOR_BY_ESTIMATOR[estimator](attributes, parameters.get("n_jobs"))
    check_consistent(predictor, estimator)
    return predictor
