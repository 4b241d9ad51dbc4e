"""Label handling and prediction for the classifiers that compute a score for each class."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from fastelm.data.source import LocalSource
from fastelm.elm.calibration import Calibration, compute_probabilities, select_classes
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.checks import check_sample_weight, check_unmasked
from fastelm.kernels.runtime.memory import check_memory_available
from fastelm.models.validation import build_local_source, read_features, reject_dask

CLASS_WEIGHT_PARAMETER = {"class_weight": [dict, StrOptions({"balanced"}), None]}
MAX_CLASS_COUNT = 5000
BYTES_PER_TARGET = 10  # the comparison, the ±1 target and its residual


class ScoreClassifierMixin(ClassifierMixin):
    """Encodes each class as a ±1 target; two classes share one target.

    A subclass has the parameter `class_weight`, and a method `_compute_outputs(X)` that returns
    the scores, of shape (n_samples,) for two classes and (n_samples, n_classes) for more.
    Its fit sets `calibration_`.
    """

    class_weight: Any
    calibration_: Calibration
    _compute_outputs: Any

    def decision_function(self, X: Any) -> Floats:
        """Compute the class scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            For two classes there is one score, which is positive for ``classes_[1]``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastelm import ELMClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> ELMClassifier().fit(X, y).decision_function(X).shape
        (150, 3)
        """
        return self._compute_outputs(X)

    def predict(self, X: Any) -> Any:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastelm import ELMClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> ELMClassifier(random_state=0).fit(X, y).predict(X[::50])
        array([0, 1, 2])
        """
        reject_dask(self, X)
        class_indices = select_classes(self.decision_function(X))
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> Floats:
        """Estimate the class probabilities, calibrated on validation rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow `classes_`, and `predict` returns the most probable class.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastelm import ELMClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> ELMClassifier(random_state=0).fit(X, y).predict_proba(X[:1]).round(1)
        array([[1., 0., 0.]])
        """
        return compute_probabilities(self.decision_function(X), self.calibration_)

    def _read_source(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> LocalSource:
        """Validate the rows. With `reset`, also store the features' and classes' attributes."""
        X, y = read_features(self, X, reset), self._read_labels(y)
        if reset:
            self._store_classes(y)
            self.class_weight_ = self._compute_class_weights(y, sample_weight)
        return self._encode_source(X, y, sample_weight)

    def _read_labels(self, y: Any) -> Any:
        reject_dask(self, y)
        check_unmasked("y", y)
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        # Integers are valid labels, and the warning of too many classes needs fewer rows.
        if y.dtype.kind not in "biu" or len(y) < 2 * MAX_CLASS_COUNT:
            check_classification_targets(y)
        return y

    def _store_classes(self, labels: Any) -> None:
        self.classes_ = np.unique(labels)
        if (class_count := len(self.classes_)) < 2:
            raise ValueError(f"A classifier needs two or more classes; got {class_count} class")
        if class_count > MAX_CLASS_COUNT:
            raise ValueError(
                f"y has {class_count} classes, and the maximum is {MAX_CLASS_COUNT}. "
                "If y is a quantity, use a regressor."
            )

    def _compute_class_weights(self, y: Any, sample_weight: Any) -> Floats:
        if self.class_weight != "balanced":
            return compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        totals = np.bincount(self._get_class_indices(y), check_sample_weight(sample_weight, len(y)))
        return np.divide(totals.mean(), totals, out=np.ones(len(totals)), where=totals > 0)

    def _get_class_indices(self, y: Any) -> Integers:
        if not (is_known := np.isin(y, self.classes_)).all():
            unknown = y[~is_known].tolist()[0]
            raise ValueError(f"The label {unknown!r} is not among the classes {self.classes_}")
        return self.classes_.searchsorted(y)

    def _encode_source(self, X: Any, y: Any, sample_weight: Any) -> LocalSource:
        """Return the rows with ±1 targets, and with `class_weight_` applied to their weights."""
        class_indices, class_count = self._get_class_indices(y), len(self.classes_)
        columns = np.arange(1 if class_count == 2 else 0, class_count)
        subject = f"y with {len(y)} rows of {class_count} classes"
        check_memory_available(len(y) * len(columns) * BYTES_PER_TARGET, subject, "Use fewer rows")
        class_targets = 2 * np.eye(class_count, dtype=np.int8)[:, columns] - 1
        targets = class_targets.take(class_indices, axis=0)
        weights = check_sample_weight(sample_weight, len(y))
        if self.class_weight is not None:
            weights = self.class_weight_[class_indices] * (1 if weights is None else weights)
        return build_local_source(X, targets, weights)

    def _has_flat_output(self, y: Any) -> bool:
        return len(self.classes_) == 2
