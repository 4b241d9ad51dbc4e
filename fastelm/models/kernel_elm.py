"""Kernel ELM: kernel ridge regression whose γ and α are selected by validation."""

from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from fastelm.data.extreme_values import compute_robust_scaling
from fastelm.data.source import LocalSource
from fastelm.elm.calibration import fit_calibration, select_classes
from fastelm.kernel_elm.fit import KernelResult, KernelSettings, fit_kernel_elm
from fastelm.kernel_elm.functions import KERNEL_NAMES, Kernel, KernelExpansion
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_choice, check_real_array
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.staging.blocks import Scaling
from fastelm.models.base import COMMON_PARAMETERS, Estimator, draw_seed
from fastelm.models.classification import CLASS_WEIGHT_PARAMETER, ScoreClassifierMixin
from fastelm.models.validation import map_rows, read_new_rows, read_rows, reject_dask


class KernelELM(Estimator):
    """The base class of the Kernel ELM estimators."""

    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_PARAMETERS | {
        "kernel": [StrOptions({*KERNEL_NAMES, "poly"})],
        "gamma": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "alpha": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "degree": [Interval(Integral, 1, 20, closed="both")],
    }

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        degree: int = 3,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.degree = degree
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_expansion(self, source: LocalSource, is_flat: bool) -> tuple[KernelResult, Scaling]:
        """Set the fitted attributes, in the targets' units. A flat output has no target axis."""
        name = "polynomial" if self.kernel == "poly" else self.kernel
        gamma, alpha = (
            None if value == "auto" else float(value) for value in (self.gamma, self.alpha)
        )
        settings = KernelSettings(name, int(self.degree), 1.0 if name == "linear" else gamma, alpha)
        clipped: Any
        clipped, scaling, self.feature_bounds_ = compute_robust_scaling(source)
        d = source.feature_count
        result = fit_kernel_elm(clipped, scaling, settings, draw_seed(self.random_state))
        (self.kernel_, self.gamma_, self.degree_), self.centers_, weights, intercept = (
            result.expansion
        )
        weights = weights * scaling.scale[d:, np.newaxis]
        intercept = scaling.mean[d:] + scaling.scale[d:] * intercept
        self.feature_mean_, self.feature_scale_ = scaling.mean[:d], scaling.scale[:d]
        self.output_weights_ = weights[0] if is_flat else weights
        self.intercept_ = float(intercept[0]) if is_flat else intercept
        self.alpha_ = float(result.alpha)
        self.diagnostics_ = {"solver": result.solver, "folds": result.fold_strategy}
        return result, scaling

    def _compute_outputs(self, X: Any) -> Floats:
        """Check the attributes before compiled code reads them, since users can assign to them."""
        X, d = read_new_rows(self, X), self.n_features_in_
        check_choice("kernel_", self.kernel_, KERNEL_NAMES)
        centers = check_real_array("centers_", self.centers_, (None, d))
        weights = np.atleast_2d(self.output_weights_)
        weights = check_real_array("output_weights_", weights, (None, len(centers)))
        scaling = Scaling(
            check_real_array("feature_mean_", self.feature_mean_, (d,)),
            check_real_array("feature_scale_", self.feature_scale_, (d,)),
        )
        kernel = Kernel(self.kernel_, self.gamma_, self.degree_)
        expansion = KernelExpansion(kernel, centers, weights, np.atleast_1d(self.intercept_))
        with limit_threads(self.n_jobs):
            outputs = map_rows(
                X, len(weights), partial(expansion.fill_outputs, scaling), self.feature_bounds_
            )
        return outputs[:, 0] if self.output_weights_.ndim == 1 else outputs


class KernelELMRegressor(RegressorMixin, KernelELM):
    """Kernel extreme learning machine for regression.

    With fixed `gamma` and `alpha` it equals scikit-learn's ``KernelRidge`` on standardized features
    and a centered target. Above 4,000 rows it uses up to 2,000 of them as Nyström centers. The
    fitted model contains its centers, and therefore training rows.

    Parameters
    ----------
    kernel : {"rbf", "polynomial", "poly", "linear"}, default="rbf"
        On standardized rows: exp(-γ‖z - c‖²), (γ·z·c + 1)^degree under both names, or z·c.
    gamma : float or "auto", default="auto"
        γ. "auto" minimizes the leave-one-out error, or the 5-fold error if the rows are serially
        dependent or more than 4,000. The linear kernel ignores it.
    alpha : float or "auto", default="auto"
        The ridge penalty, which is 1/C in the ELM literature. "auto" is selected with `gamma`.
    degree : int, default=3
        The degree of the polynomial kernel, at most 20.
    random_state : int, Generator, RandomState or None, default=None
        The seed of the row samples in the search, and of the Nyström centers.
    n_jobs : int or None, default=None
        The thread count; None uses every available core. It changes no result.

    Attributes
    ----------
    feature_bounds_ : ndarray of shape (2, n_features) or None
        If a few training cells were extreme, the bounds to which X is clipped first.
    feature_mean_, feature_scale_ : ndarray of shape (n_features,)
        The standardized features are ``Z = (X - feature_mean_) / feature_scale_``.
    centers_ : ndarray of shape (n_centers, n_features)
        Standardized training rows.
    output_weights_ : ndarray of shape (n_centers,) or (n_targets, n_centers)
        The prediction is ``k(Z, centers_) @ output_weights_.T + intercept_``.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept.
    kernel_ : str
        The name of k. The linear k is z·c + n_features.
    degree_ : int
        The degree of a polynomial k.
    gamma_, alpha_ : float
        The values used. α is raised if the system is not numerically positive definite.
    validation_error_ : float or None
        The out-of-fold RMSE in the targets' units; None if no parameter was selected.
    diagnostics_ : dict
        "solver" is "exact" or "nystrom", and "folds" names the validation.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    >>> KernelELMRegressor().fit(X, np.sin(X[:, 0])).predict([[np.pi / 6]]).round(3)
    array([0.5])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select `gamma` and `alpha`, and solve for the output weights.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, which share `gamma_` and `alpha_`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._guard_fit():
            reject_dask(self, X, y, sample_weight)
            source: Any = read_rows(self, X, y, sample_weight, reset=True)
            result, scaling = self._fit_expansion(source, np.asarray(y).ndim == 1)
            self.validation_error_ = None
            if "auto" in (self.gamma, self.alpha):
                residuals = result.rows.y - result.predict_out_of_fold()
                squares = (residuals * scaling.scale[source.feature_count :]) ** 2
                mean_square = np.average(squares.mean(axis=1), weights=result.rows.weights)
                self.validation_error_ = float(np.sqrt(mean_square))
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the targets, in their original units.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            It has as many dimensions as the training target.
        """
        return self._compute_outputs(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KernelELMClassifier(ScoreClassifierMixin, KernelELM):
    """Kernel extreme learning machine for classification: a regression on ±1 for each class.

    The fitted model contains its centers, and therefore training rows.

    Parameters
    ----------
    kernel, gamma, alpha, degree, random_state, n_jobs
        As for `KernelELMRegressor`.
    class_weight : dict, "balanced" or None, default=None
        A factor on the sample weights of each class. "balanced" equalizes the classes' totals.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    class_weight_ : ndarray of shape (n_classes,)
        The factor on each class's sample weights.
    calibration_ : dict
        The map from scores to probabilities, fitted to out-of-fold scores.
    validation_error_ : float
        The out-of-fold misclassification rate.
    centers_, output_weights_, intercept_, gamma_, alpha_, diagnostics_
        These and the other attributes of `KernelELMRegressor`, for the class scores.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelELMClassifier().fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        KernelELM._parameter_constraints | CLASS_WEIGHT_PARAMETER
    )

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        degree: int = 3,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            kernel=kernel,
            gamma=gamma,
            alpha=alpha,
            degree=degree,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select `gamma` and `alpha`, solve for the output weights, and calibrate the scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._guard_fit():
            reject_dask(self, X, y, sample_weight)
            source = self._read_source(X, y, sample_weight, reset=True)
            result, (mean, scale) = self._fit_expansion(source, self._has_flat_output(y))
            rows, d = result.rows, source.feature_count
            scores = mean[d:] + scale[d:] * result.predict_out_of_fold()
            class_indices = select_classes(mean[d:] + scale[d:] * rows.y)
            self.calibration_ = fit_calibration(scores, class_indices, rows.weights)
            is_wrong = select_classes(scores) != class_indices
            self.validation_error_ = float(np.average(is_wrong, weights=rows.weights))
        return self
