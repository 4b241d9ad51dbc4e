"""The base class of FCR and CHS-FCR: fitting, the fitted attributes, and the four outputs."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import column_or_1d

from fastelm.data.extreme_values import compute_robust_scaling
from fastelm.kernels.fcr.memberships import memberships
from fastelm.kernels.fcr.mixture import compute_linear_outputs
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_finite, check_real_array
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.staging.blocks import Scaling
from fastelm.kernels.staging.row_tiles import FEATURES, ONE
from fastelm.models.base import COMMON_PARAMETERS, VERBOSE, Estimator, build_integer_constraint
from fastelm.models.validation import (
    Fill,
    build_local_source,
    map_rows,
    read_features,
    read_new_rows,
    read_targets,
    reject_dask,
)
from fastelm.progress import open_progress_bar
from fastelm.switching.alternation import Objective
from fastelm.switching.fit import SwitchingResult, SwitchingSettings, fit_switching
from fastelm.switching.memberships import compute_model_memberships, compute_outlier_scores
from fastelm.switching.sampling import FullRows, is_kernel_input

AUTO = StrOptions({"auto"})


def restore_feature_units(coefficients: Floats, scaling: Scaling) -> Floats:
    """Convert coefficients of [y, 1, standardized x] to rows [intercept, slopes] on unscaled x."""
    slopes = coefficients[:, FEATURES:] / scaling.scale[:-1]
    intercepts = coefficients[:, ONE] - (slopes * scaling.mean[:-1]).sum(axis=1)
    return np.column_stack([intercepts, slopes])


def restore_units(coefficients: Floats, scaling: Scaling) -> Floats:
    """Apply `restore_feature_units`, and convert the outputs to the target's units."""
    unscaled = restore_feature_units(coefficients, scaling) * scaling.scale[-1]
    unscaled[:, 0] += scaling.mean[-1]
    return unscaled


class SwitchingModel(RegressorMixin, Estimator):
    """FCR on the model features that a subclass computes from X."""

    n_models: Any
    m: float
    robust: str | None
    gate: str
    n_init: Any
    tol: float
    max_iter: int
    verbose: bool | str

    _weights_attribute: ClassVar[str]  # holds the models' slopes
    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_PARAMETERS | {
        "n_models": [Interval(Integral, 1, 100, closed="both"), AUTO],
        "m": [Interval(Real, 1, 100, closed="right")],  # above 100, uᵐ underflows
        "robust": [StrOptions({"noise", "weights"}), None],
        "gate": [StrOptions({"learned", "centres"})],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "n_init": [build_integer_constraint(1), AUTO],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [build_integer_constraint(1)],
        "verbose": VERBOSE,
    }

    def predict(self, X: Any) -> Floats:
        """Predict the target by mixing the models with the gate.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,)
            Where x does not determine the model, this is an average of the models.

        Examples
        --------
        >>> from fastelm import FCRegressor
        >>> X = np.random.default_rng(0).uniform(-1, 1, (500, 1))
        >>> FCRegressor(random_state=0).fit(X, np.abs(X[:, 0])).predict([[-0.5], [0.8]]).round(2)
        array([0.5, 0.8])
        """
        X = read_new_rows(self, X)
        if self.gate_ is None:
            return self._map_rows(X, 1, self._compose_features(self._build_center_fill()))[:, 0]
        c, d = self.n_models_, self._get_model_feature_count()
        self._check_shapes(experts_=(c, d + 1), gate_=(c, d + 1))
        mixture = np.zeros((2 * c, d + 2))
        mixture[:c, ONE:], mixture[c:, ONE:] = self.experts_, self.gate_
        return self._map_rows(X, 1, self._build_mixture_fill(mixture))[:, 0]

    def predict_models(self, X: Any) -> Floats:
        """Predict the target with each model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, n_models_)
            One column for each model, without the gate or any shrinkage.

        Examples
        --------
        >>> from fastelm import FCRegressor
        >>> X, y = [[1], [2], [3], [1], [2], [3]], [1, 2, 3, 9, 8, 7]
        >>> FCRegressor(random_state=0).fit(X, y).predict_models([[4]]).round(3)
        array([[4., 6.]])
        """
        X, coefficients = read_new_rows(self, X), self._get_coefficients()
        return self._map_rows(X, len(coefficients), self._build_linear_fill(coefficients))

    def memberships(self, X: Any, y: Any) -> Floats:
        """Compute each row's fuzzy membership in each model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The observed targets.

        Returns
        -------
        ndarray of shape (n_samples, n_models_)
            Each row sums to 1, minus the noise cluster's membership with ``robust="noise"``.

        Examples
        --------
        >>> from fastelm import FCRegressor
        >>> X, y = [[1], [2], [3], [1], [2], [3]], [1, 2, 3, 9, 8, 7]
        >>> FCRegressor(random_state=0).fit(X, y).memberships([[1], [1]], [3, 5]).round(3)
        array([[0.9, 0.1],
               [0.5, 0.5]])
        """
        errors = self._compute_squared_errors(X, y)
        with limit_threads(self.n_jobs):
            return compute_model_memberships(errors, self._get_objective())

    def outlier_scores(self, X: Any, y: Any) -> Floats:
        """Compute a score that is higher for rows that no model explains.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The observed targets.

        Returns
        -------
        ndarray of shape (n_samples,)
            The noise cluster's membership, from 0 to 1; it is ½ at 6σ from the only near model.
            With ``robust="weights"``, the row's weight w in units of σ: about its residual.

        Examples
        --------
        >>> from fastelm import FCRegressor
        >>> X, y = [[1], [2], [3], [1], [2], [3]], [1, 2, 3, 9, 8, 7]
        >>> model = FCRegressor(random_state=0).fit(X, y)
        >>> model.outlier_scores([[2]], [50]).round(3)
        array([1.])
        """
        errors = self._compute_squared_errors(X, y)
        with limit_threads(self.n_jobs):
            return compute_outlier_scores(errors, self._get_objective())

    def _read_rows(self, X: Any, y: Any, sample_weight: Any) -> FullRows:
        """Validate the rows, and set `feature_bounds_`."""
        reject_dask(self, X, y, sample_weight)
        X = read_features(self, X, reset=True)
        source = build_local_source(X, self._read_target(y), sample_weight)
        _, scaling, self.feature_bounds_ = compute_robust_scaling(source)
        return FullRows(source.selections[0]._replace(feature_bounds=self.feature_bounds_), scaling)

    def _read_target(self, y: Any) -> Floats:
        y = read_targets(self, y)
        return y if y.ndim == 1 else column_or_1d(y, warn=True)

    def _fit_models(
        self, rows: FullRows, inputs: FullRows, alpha: float, seed: int
    ) -> SwitchingResult:
        """Run `fit_switching`, and set the attributes. `experts_` is not yet shrunk."""
        objective = Objective(float(self.m), self.robust, float(alpha))
        settings = SwitchingSettings(
            self.n_models, objective, self.gate, self.n_init, self.tol, self.max_iter
        )
        variance = rows.scaling.scale[-1] ** 2
        with open_progress_bar(self.verbose, "FCR", self.max_iter) as advance:
            result = fit_switching(rows, inputs, settings, seed, lambda J: advance(J * variance))
        self._store_result(result, rows.scaling)
        if not result.has_converged:
            message = (
                f"The objective was still decreasing after max_iter={self.max_iter} iterations"
            )
            warnings.warn(f"{message}. Raise max_iter or tol.", ConvergenceWarning, stacklevel=3)
        return result

    def _store_result(self, result: SwitchingResult, scaling: Scaling) -> None:
        coefficients, target_scale = restore_units(result.coefficients, scaling), scaling.scale[-1]
        setattr(self, self._weights_attribute, coefficients[:, 1:].copy())
        self.n_models_, self.intercept_ = len(coefficients), coefficients[:, 0].copy()
        self.history_ = np.array(result.history) * target_scale**2
        self.objective_, self.n_iter_ = float(self.history_[-1]), len(self.history_)
        self.sigma_ = float(result.sigma * target_scale)
        self.centre_scale_ = scaling.scale[:-1]
        finite_scale = np.where(np.isinf(self.centre_scale_), 0.0, self.centre_scale_)
        self.centres_ = scaling.mean[:-1] + result.centers * finite_scale
        self.experts_: Any = None
        self.gate_ = self.shrinkage_ = None
        if result.predictor is not None:
            experts, scores = np.split(result.predictor.mixture, 2)
            self.experts_ = restore_units(experts, scaling)
            self.gate_ = restore_feature_units(scores, scaling)
            self.shrinkage_ = result.predictor.shrinkage

    def _get_model_feature_count(self) -> int:
        return self.n_features_in_

    def _compose_features(self, fill: Fill) -> Fill:
        """Convert a function of the model features to a function of the user's rows."""
        return fill

    def _build_linear_fill(self, coefficients: Floats) -> Fill:
        """Return linear outputs of the model features, as a function of the user's rows."""
        return lambda rows, out: compute_linear_outputs(rows, coefficients, out)

    def _build_mixture_fill(self, mixture: Floats) -> Fill:
        """Return the learned gate's prediction as a function of the user's rows."""
        return self._build_linear_fill(mixture)

    def _build_center_fill(self) -> Fill:
        """Return the prediction under ``gate="centres"`` as a function of the model features."""
        coefficients, d = self._get_coefficients(), self._get_model_feature_count()
        self._check_shapes(centres_=(len(coefficients), d), centre_scale_=(d,))
        inverse_scale = 1 / np.asarray(self.centre_scale_)

        def fill(rows: Floats, out: Floats) -> bool:
            fitted = np.empty((len(rows), len(coefficients)))
            if not compute_linear_outputs(rows, coefficients, fitted):
                out[:] = np.nan
                return False
            distances = cdist(rows * inverse_scale, self.centres_ * inverse_scale, "sqeuclidean")
            np.einsum("ij,ij->i", memberships(distances, self.m), fitted, out=out[:, 0])
            return True

        return fill

    def _has_streaming_fill(self) -> bool:
        """Return whether the fill functions allocate nothing that grows with the row count."""
        return self.gate_ is not None

    def _map_rows(self, X: Any, output_count: int, fill: Fill) -> Floats:
        with limit_threads(self.n_jobs):
            # In one launch, the threads start once and write to separate pages of the output.
            if self._has_streaming_fill() and self.feature_bounds_ is None and is_kernel_input(X):
                out = np.empty((len(X), output_count))
                if fill(X, out):
                    return out
            return map_rows(X, output_count, fill, self.feature_bounds_)

    def _check_shapes(self, **shapes: tuple[int, ...]) -> None:
        """Check attributes before compiled code reads them, since users can assign to them."""
        for name, shape in shapes.items():
            if getattr(getattr(self, name), "shape", None) != shape:
                check_real_array(name, getattr(self, name), shape)
        if self.n_models_ < 1:
            raise ValueError(f"n_models_ must be at least 1; got {self.n_models_}")

    def _get_coefficients(self) -> Floats:
        """Return each model's coefficients of [y, 1, model features]."""
        c, d = self.n_models_, self._get_model_feature_count()
        self._check_shapes(intercept_=(c,), **{self._weights_attribute: (c, d)})
        coefficients = np.zeros((c, d + 2))
        coefficients[:, ONE] = self.intercept_
        coefficients[:, FEATURES:] = getattr(self, self._weights_attribute)
        return coefficients

    def _get_objective(self) -> Objective:
        return Objective(self.m, self.robust, 0.0, self.sigma_)

    def _compute_squared_errors(self, X: Any, y: Any) -> Floats:
        errors = self.predict_models(X)
        (selection,) = build_local_source(errors, self._read_target(y), None).selections
        check_finite("y", selection.y)
        errors -= selection.y
        return np.square(errors, out=errors)
