"""AutoELM: an ELM for tabular data that selects its own hyperparameters."""

import time
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from fastelm.auto.columns import Columns, normalize_category
from fastelm.auto.fit import (
    build_attributes,
    compute_training_deadline,
    fit_ensemble,
    fit_ensemble_intervals,
)
from fastelm.auto.model import AutoPredictor
from fastelm.auto.problem import build_problem, draw_sample
from fastelm.auto.selection import LOGIT_CALIBRATION
from fastelm.data.source import check_lengths
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.checks import check_finite, check_sample_weight, check_unmasked
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.models.base import COMMON_PARAMETERS, VERBOSE, Estimator, draw_seed
from fastelm.models.classification import CLASS_WEIGHT_PARAMETER, ScoreClassifierMixin
from fastelm.models.validation import is_float_array, read_features, read_targets, reject_dask
from fastelm.progress import log_duration


def encode_groups(groups: Any, row_count: int) -> Integers:
    """Convert group labels of any type to integers."""
    labels = column_or_1d(groups, input_name="groups")
    check_lengths(row_count, "groups", len(labels))
    if labels.dtype.kind == "O":
        labels = np.array([str(normalize_category(label)) for label in labels])
    return np.unique(labels, return_inverse=True)[1]


class AutoELM(Estimator):
    """The parameters, input handling and training that the regressor and the classifier share."""

    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_PARAMETERS | {
        "categorical_features": [list, tuple, np.ndarray, None],
        "max_time": [Interval(Real, 0, None, closed="neither"), None],
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        *,
        categorical_features: Any = None,
        max_time: float | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.categorical_features = categorical_features
        self.max_time = max_time
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Select the hyperparameters and train the ensemble.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Numeric, Boolean, time, text or categorical columns, with NaN for missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, or the class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.
        groups : array-like of shape (n_samples,), optional
            Rows with equal labels are kept in one validation fold.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastelm import AutoELMRegressor
        >>> X = np.random.default_rng(0).normal(size=(100, 2))
        >>> AutoELMRegressor().fit(X, X[:, 0] ** 2, groups=np.arange(100) // 5).n_features_in_
        2
        """
        with self._guard_fit():
            start = time.monotonic()
            rng = np.random.default_rng(draw_seed(self.random_state))
            reject_dask(self, X, y, sample_weight, groups)
            with log_duration("preprocessing"):
                columns = Columns(self._read_table(X, reset=True))
                targets, weights, class_count = self._read_targets(y, sample_weight)
                check_lengths(columns.row_count, "y", len(targets))
                labels = None if groups is None else encode_groups(groups, len(targets))
                y_matrix = targets if class_count else targets.reshape(len(targets), -1)
                declared = self._get_categorical_columns()
                sample = draw_sample(columns, y_matrix, weights, labels, class_count, declared, rng)
                self.categories_ = sample.categories
                problem, preprocessing = build_problem(sample, rng)
                del sample
            deadline = compute_training_deadline(start, self.max_time)
            ensemble = fit_ensemble(problem, deadline, self.verbose, rng)
            self.__dict__.update(build_attributes(problem, preprocessing, ensemble))
            if class_count == 2 or (not class_count and targets.ndim == 1):
                self.intercept_ = float(vars(self)["intercept_"][0])
            if class_count:  # the temperature is part of the output weights
                self.calibration_ = dict(LOGIT_CALIBRATION)
            else:
                self.intervals_ = fit_ensemble_intervals(
                    problem.evaluation, preprocessing, ensemble
                )
        return self

    def _read_targets(self, y: Any, sample_weight: Any) -> tuple[Floats, Floats | None, int]:
        """Return the targets or class indices, the row weights, and the class count or 0."""
        raise NotImplementedError

    def _read_table(self, X: Any, reset: bool) -> Any:
        """Return X as a narwhals frame, an array or a CSR matrix, and check its columns."""
        if is_float_array(X, 2):
            return read_features(self, X, reset)
        reject_dask(self, X)
        check_unmasked("X", X)
        if nw.dependencies.is_into_dataframe(X):
            table = nw.from_native(X, eager_only=True)
            if 0 in table.shape:
                raise ValueError(f"X must have at least 1 row and 1 column; got {table.shape}")
            if not reset and table.columns == list(vars(self).get("feature_names_in_", ())):
                return table  # scikit-learn's check takes longer than a small prediction
        else:
            table = check_array(X, "csr", dtype=None, ensure_all_finite=False, estimator=self)
            if table.dtype.kind == "U" and not isinstance(X, np.ndarray):
                table = np.array(X, object)  # a list keeps its numbers and its NaN
        validate_data(self, X, reset=reset, skip_check_array=True)
        return table

    def _get_categorical_columns(self) -> set[int]:
        names, d = list(vars(self).get("feature_names_in_", ())), self.n_features_in_
        indices = set()
        for column in () if self.categorical_features is None else self.categorical_features:
            is_index = isinstance(column, Integral) and not isinstance(column, bool)
            if not (0 <= column < d if is_index else column in names):
                raise ValueError(
                    f"categorical_features must hold column names of X or indices below {d}; "
                    f"got {column!r}"
                )
            indices.add(int(column) if is_index else names.index(column))
        return indices

    def _compute_outputs(self, X: Any) -> Floats:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = self._read_table(X, reset=False)
        with limit_threads(self.n_jobs):
            outputs = AutoPredictor.from_attributes(vars(self)).predict(table)
        return outputs[:, 0] if isinstance(self.intercept_, float) else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class AutoELMRegressor(RegressorMixin, AutoELM):
    """An ensemble of ELMs with piecewise-linear input weights, for regression on tables.

    Parameters
    ----------
    categorical_features : list of int or str, optional
        Indices or names of numeric columns that hold category labels. Text columns and columns
        with a categorical type are always categorical.
    max_time : float, optional
        Seconds for `fit`. Training is shortened to end by then.
    verbose : "auto" or bool, default="auto"
        Show a progress bar; "auto" shows it on a terminal or in a notebook.
    random_state : int, RandomState or Generator, optional
        Without `max_time`, a seed gives bitwise identical results on any `n_jobs`.
    n_jobs : int, optional
        Number of threads. None or -1 is all cores.

    Attributes
    ----------
    validation_error_ : float
        The out-of-fold RMSE of single members. The ensemble's error is usually lower.
    n_hidden_ : int
        Number of hidden nodes of all members.
    categories_ : list
        For each column, None if it is numeric, and otherwise the list of its categories.
    diagnostics_ : dict
        The members' "configurations", the strategy of the "folds", the number of
        "training_rows", and the "network_factor", which is 0 if the model is linear.
    n_features_in_ : int
        Number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a data frame.

    Examples
    --------
    >>> from fastelm import AutoELMRegressor
    >>> X = [[size, color] for size in range(50) for color in ("red", "green")]
    >>> y = [size * (2 if color == "red" else -1) for size, color in X]
    >>> model = AutoELMRegressor(random_state=0).fit(X, y)
    >>> model.predict([[20, "red"], [20, "green"]]).round(-1)
    array([ 40., -20.])
    """

    def predict(self, X: Any) -> Floats:
        """Predict the targets. An unseen category is treated as a missing value.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that `fit` received.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)

        Examples
        --------
        >>> from fastelm import AutoELMRegressor
        >>> X = np.arange(50.0).reshape(-1, 1)
        >>> AutoELMRegressor(random_state=0).fit(X, 2 * X[:, 0]).predict([[60.0]]).round()
        array([120.])
        """
        return self._compute_outputs(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Compute conformal prediction intervals, which are wider where the target is noisier.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the columns that `fit` received.
        coverage : float in (0, 1), default=0.9
            The probability that an interval contains its target.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper bound.

        Examples
        --------
        >>> from fastelm import AutoELMRegressor
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(0, 10, (2000, 1))
        >>> model = AutoELMRegressor(random_state=0).fit(X, X[:, 0] + rng.normal(size=2000))
        >>> model.predict_interval([[5.0]], coverage=0.95).round()
        array([[3., 7.]])
        """
        check_is_fitted(self)
        table = self._read_table(X, reset=False)
        with limit_threads(self.n_jobs):
            bounds = AutoPredictor.from_attributes(vars(self)).predict_interval(table, coverage)
        return bounds.reshape(-1, *np.shape(self.intercept_), 2)

    def _read_targets(self, y: Any, sample_weight: Any) -> tuple[Floats, Floats | None, int]:
        y = read_targets(self, y)
        check_finite("y", y)
        return y, check_sample_weight(sample_weight, len(y)), 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class AutoELMClassifier(ScoreClassifierMixin, AutoELM):
    """An ensemble of ELMs with piecewise-linear input weights, for classification on tables.

    Parameters
    ----------
    categorical_features, max_time, verbose, random_state, n_jobs
        As for `AutoELMRegressor`.
    class_weight : dict, "balanced" or None, default=None
        Factors of the sample weights, by class. The probabilities refer to the weighted rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    validation_error_ : float
        The out-of-fold log loss of single members.
    n_hidden_, categories_, diagnostics_, n_features_in_, feature_names_in_
        As for `AutoELMRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastelm import AutoELMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> AutoELMClassifier(random_state=0).fit(X, y).predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        AutoELM._parameter_constraints | CLASS_WEIGHT_PARAMETER
    )

    def __init__(
        self,
        *,
        categorical_features: Any = None,
        max_time: float | None = None,
        verbose: bool | str = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            categorical_features=categorical_features,
            max_time=max_time,
            verbose=verbose,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight

    def _read_targets(self, y: Any, sample_weight: Any) -> tuple[Floats, Floats | None, int]:
        y = self._read_labels(y)
        self._store_classes(y)
        self.class_weight_ = self._compute_class_weights(y, sample_weight)
        class_indices = self._get_class_indices(y)
        weights = check_sample_weight(sample_weight, len(y))
        if self.class_weight is not None:
            weights = self.class_weight_[class_indices] * (1 if weights is None else weights)
        return class_indices, weights, len(self.classes_)
