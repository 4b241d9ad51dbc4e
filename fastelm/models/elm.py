"""The extreme learning machine: a random hidden layer, and output weights by ridge regression."""

from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from fastelm.data.extreme_values import compute_robust_scaling
from fastelm.data.fold_selection import FoldStrategy, select_folds
from fastelm.data.folds import build_k_fold, drop_empty_folds
from fastelm.data.source import LocalSource, Source
from fastelm.elm import online
from fastelm.elm.fit import FOLD_COUNT, build_default_folds, fit_elm, predict_out_of_fold
from fastelm.elm.holdout import Holdout, fit_validation_network
from fastelm.elm.initialization import draw_random_weights
from fastelm.elm.linear_term import fit_linear_term
from fastelm.elm.prediction import Predictor
from fastelm.elm.problem import Problem
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_finite, check_real_array
from fastelm.kernels.runtime.memory import check_gram_memory
from fastelm.kernels.staging.blocks import Scaling
from fastelm.models.base import draw_seed
from fastelm.models.network import NetworkModel, NetworkRegressor
from fastelm.models.validation import build_local_source, read_features, read_targets, reject_dask

LAYER_ATTRIBUTES = {
    *("n_features_in_", "feature_names_in_", "feature_mean_", "feature_scale_"),
    *("input_weights_", "biases_", "activation_", "n_hidden_"),
}
SOLUTION_ATTRIBUTES = {
    *("output_weights_", "linear_weights_", "intercept_", "alpha_"),
    *("feature_bounds_", "classes_", "class_weight_", "calibration_", "stream_"),
}


class ELM(NetworkModel):
    """Base class of `ELMRegressor` and `ELMClassifier`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = NetworkModel._parameter_constraints | {
        "forgetting": [Interval(Real, 0, 1, closed="right")],
        "hidden_weights": ["array-like", None],
    }

    def __init__(
        self,
        n_hidden: Any = 50,
        *,
        activation: Any = "sigmoid",
        alpha: float | str = "auto",
        linear_term: bool | str = False,
        forgetting: float = 1.0,
        hidden_weights: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.alpha = alpha
        self.linear_term = linear_term
        self.forgetting = forgetting
        self.hidden_weights = hidden_weights
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def from_weights(cls, input_weights: Any, biases: Any, **parameters: Any) -> Self:
        """Create an unfitted estimator whose hidden layer is given instead of random.

        Parameters
        ----------
        input_weights : array-like of shape (n_features, n_hidden)
            W in ``g(Z @ W + b)``, where Z is X as `fit` standardizes it.
        biases : array-like of shape (n_hidden,)
            b in the same formula.
        **parameters
            Other constructor parameters, such as `activation` and `alpha`.

        Returns
        -------
        estimator
            `fit` computes the scaling and the output weights, and keeps this layer.

        Examples
        --------
        >>> from fastelm import ELMRegressor
        >>> model = ELMRegressor.from_weights([[1, -1]], [0, 0], activation="relu", alpha=0)
        >>> model.fit([[-2], [-1], [1], [2]], [2, 1, 1, 2]).predict([[-3]]).round(6)
        array([3.])
        """
        W = check_real_array("input_weights", input_weights, (None, None))
        b = check_real_array("biases", biases, W.shape[1:])
        return cls(len(b), hidden_weights=np.vstack([W, b], dtype=np.float64), **parameters)

    @classmethod
    def from_hidden_layer(cls, model: NetworkModel, **params: Any) -> Self:
        """Create an estimator that continues a fitted ELM or PSO-ELM with `partial_fit`.

        Parameters
        ----------
        model : fitted estimator
            Supplies the hidden layer and the scaling. It also supplies the initial solution,
            unless one of the two estimators is a classifier and the other a regressor.
        **params
            Other constructor parameters, such as `forgetting`.

        Returns
        -------
        estimator

        Examples
        --------
        >>> from fastelm import ELMRegressor, PSOELMRegressor
        >>> X = np.linspace(0, 2, 200).reshape(-1, 1)
        >>> searched = PSOELMRegressor(10, random_state=0).fit(X, X[:, 0] ** 2)
        >>> online = ELMRegressor.from_hidden_layer(searched, forgetting=0.999)
        >>> online.partial_fit([[1.0]], [1.0]).predict([[1.3]]).round(1)
        array([1.7])
        """
        check_is_fitted(model)
        if not (LAYER_ATTRIBUTES - {"feature_names_in_"}) <= vars(model).keys():
            raise TypeError(f"model must be a fitted ELM or PSO-ELM, not a {type(model).__name__}")
        estimator = cls(model.n_hidden_, activation=model.activation_, **params)
        has_solution = isinstance(model, NetworkModel) and is_classifier(model) == is_classifier(
            estimator
        )
        names = LAYER_ATTRIBUTES | SOLUTION_ATTRIBUTES if has_solution else LAYER_ATTRIBUTES
        estimator.__dict__.update(deepcopy({k: v for k, v in vars(model).items() if k in names}))
        if has_solution and not hasattr(model, "stream_"):
            predictor = estimator._get_predictor()
            estimator.stream_ = online.start_stream_from_solution(predictor, model.alpha_).to_dict()
        return estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the output weights on these rows alone.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. A regressor also takes a Dask collection.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, or a classifier's labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastelm import ELMRegressor
        >>> ELMRegressor(8).fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0]).output_weights_.shape
        (8,)
        """
        with self._guard_fit():
            self._fit_source(self._read_source(X, y, sample_weight, reset=True), y)
        return self

    def _fit_source(self, source: Source, y: Any) -> None:
        if self.forgetting < 1:
            forgetting = float(self.forgetting)
            source = source.map_selections(online.apply_forgetting, forgetting, source.row_count)
        (source, scaling, bounds), candidates = (
            compute_robust_scaling(source),
            self._get_candidates(),
        )
        weights = self._get_hidden_weights(source.feature_count, candidates[0][-1])
        problem, strategy = self._build_problem(source, scaling, *candidates)
        network, grams = fit_elm(problem.subtract_linear_term(), *candidates, self.alpha, weights)
        if problem.linear_term is not None:
            holdout = Holdout.from_split(
                problem, *fit_validation_network(problem, network), strategy
            )
            network, holdout, _ = self._blend_linear_term(problem, network, holdout, seed=0)
            self._calibrate(holdout.sample, holdout.predict())
        elif isinstance(self, ClassifierMixin):
            self._calibrate(*predict_out_of_fold(problem, network, grams))
        self._store_network(scaling, bounds, network, y)
        predictor = self._get_predictor()
        stream = online.start_stream_from_fit(predictor, self.alpha_, source, scaling, grams)
        self.stream_ = stream.to_dict()

    def _build_problem(
        self, source: Source, scaling: Scaling, widths: list[int], activations: list[str]
    ) -> tuple[Problem, FoldStrategy]:
        """Select the folds and fit the linear term, which needs a row for each fold."""
        if self.linear_term not in (False, "auto") and source.row_count >= FOLD_COUNT:
            folds, strategy = select_folds(source, FOLD_COUNT, source.feature_count + widths[-1])
            (folds,) = drop_empty_folds(source, [folds])
            linear_term = fit_linear_term(source, scaling, folds, strategy)
            return Problem(source, scaling, [folds], "rmse", False, linear_term), strategy
        has_candidates = isinstance(self.alpha, str) or len(widths) * len(activations) > 1
        needs_folds = has_candidates or isinstance(self, ClassifierMixin)
        folds = build_default_folds(source, widths[-1]) if needs_folds else build_k_fold(1)
        return Problem(source, scaling, [folds], "rmse", False), "interleaved"

    def _get_hidden_weights(self, feature_count: int, n_hidden: int) -> Floats:
        check_gram_memory(1, n_hidden, 1)
        if self.hidden_weights is None:
            return draw_random_weights(draw_seed(self.random_state), feature_count, n_hidden)
        weights = check_real_array("hidden_weights", self.hidden_weights, (None, n_hidden))
        if len(weights) != feature_count + 1:
            raise ValueError(
                f"hidden_weights has input weights for {len(weights) - 1} features, "
                f"but X has {feature_count}"
            )
        check_finite("hidden_weights", weights)
        return weights.astype(np.float64)

    def _learn(self, X: Any, y: Any, sample_weight: Any) -> None:
        reject_dask(self, X, y, sample_weight)
        has_layer = "biases_" in vars(self)
        chunk = self._read_chunk(X, y, sample_weight, reset=not has_layer)
        if not has_layer:
            self._fit_source(chunk, y)
            if self.linear_term is True:
                return
        if self.__sklearn_is_fitted__():
            stream, predictor = online.Stream.from_dict(self.stream_), self._get_predictor()
            if has_layer:
                stream, predictor = self._resume_stream(stream, predictor, chunk)
            else:  # add the first chunk by folds, so that it validates α together with later ones
                stream = online.clear_stream(stream)
            alpha, has_flat_output = self.alpha_, self.output_weights_.ndim == 1
        else:
            stream, predictor = online.start_empty_stream(*self._get_hidden_layer(), chunk)
            alpha, has_flat_output = 1.0, self._has_flat_output(y)
        if chunk.target_count != (target_count := len(predictor.intercept)):
            raise ValueError(
                f"y has {chunk.target_count} targets, but the model has {target_count}"
            )
        stream.check_shapes(chunk.feature_count, predictor.layer.n_hidden, target_count)
        stream, predictor = online.update_stream(stream, predictor, chunk, float(self.forgetting))
        predictor, self.alpha_ = online.solve_stream(stream, predictor, self.alpha, alpha)
        self._store_predictor(predictor, has_flat_output)
        self.stream_ = stream.to_dict()

    def _resume_stream(
        self, stream: online.Stream, predictor: Predictor, chunk: LocalSource
    ) -> tuple[online.Stream, Predictor]:
        """Return the state from which a fitted model learns `chunk`."""
        return stream, predictor

    def _read_chunk(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> LocalSource:
        X, y = read_features(self, X, reset), read_targets(self, y)
        return build_local_source(X, y, sample_weight)


class ELMRegressor(NetworkRegressor, ELM):
    """An extreme learning machine for regression: a random hidden layer and ridge regression.

    With ``Z = (X - feature_mean_) / feature_scale_`` and ``H = g(Z @ input_weights_ + biases_)``,
    the prediction is ``H @ output_weights_.T + Z @ linear_weights_.T + intercept_``.

    Parameters
    ----------
    n_hidden : int or list of int, default=50
        The number of hidden nodes. Among candidates, 5-fold validation selects one.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"} or a list of them, default="sigmoid"
        The activation function g, or candidates for it.
    alpha : float or "auto", default="auto"
        The ridge penalty of the output weights. "auto" validates powers of ten.
    linear_term : bool or "auto", default=False
        If True, fit a cross-validated ridge regression on Z first, and the network on its
        residuals; validation can shrink the network to zero. "auto" is False for a plain ELM.
    forgetting : float in (0, 1], default=1.0
        Each row multiplies the weight of all earlier rows by this factor.
    hidden_weights : array-like of shape (n_features + 1, n_hidden), optional
        The input weights above the biases, instead of random ones. See `from_weights`.
    random_state : int, Generator or RandomState, optional
        The seed of the hidden layer.
    n_jobs : int, optional
        The number of threads; by default, every core that the process may use. It changes no
        result.

    Attributes
    ----------
    feature_mean_, feature_scale_ : ndarray of shape (n_features,)
        The standardization. A constant feature has an infinite scale.
    feature_bounds_ : ndarray of shape (2, n_features) or None
        If the training rows had a few extreme cells, X is first clipped to these bounds.
    input_weights_ : ndarray of shape (n_features, n_hidden_)
    biases_ : ndarray of shape (n_hidden_,)
    output_weights_ : ndarray of shape (n_hidden_,) or (n_targets, n_hidden_)
    linear_weights_ : ndarray of shape (n_features,) or (n_targets, n_features)
        Zeros without a linear term.
    intercept_ : float or ndarray of shape (n_targets,)
    n_hidden_, activation_, alpha_ : int, str, float
        The values that the fit used.
    stream_ : dict
        The statistics from which `partial_fit` continues.

    Examples
    --------
    >>> from fastelm import ELMRegressor
    >>> X = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    >>> y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2
    >>> ELMRegressor(random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.99
    True
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Update the model with more rows. A rejected chunk leaves the model unchanged.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The next rows, however few.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastelm import ELMRegressor
        >>> model, rng = ELMRegressor(random_state=0), np.random.default_rng(0)
        >>> for X in rng.uniform(0, 2, (5, 100, 1)):
        ...     model = model.partial_fit(X, X[:, 0] ** 2)
        >>> model.predict([[1.5]]).round(2)
        array([2.25])
        """
        with self._guard_fit():
            self._learn(X, y, sample_weight)
        return self
