"""PSO-ELM: an extreme learning machine whose hidden layer a particle swarm has searched for."""

import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

from fastelm.data import folds
from fastelm.data.extreme_values import compute_robust_scaling, set_feature_bounds
from fastelm.data.fold_selection import FoldStrategy, select_folds
from fastelm.data.sampling import RowSample
from fastelm.data.scaling import compute_scaling
from fastelm.data.source import Source
from fastelm.elm.holdout import Holdout
from fastelm.elm.intervals import compute_intervals, fit_intervals
from fastelm.elm.linear_term import fit_linear_term
from fastelm.elm.precision import PRECISIONS
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Network
from fastelm.kernels.elm.fitness import METRICS
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.runtime.memory import check_gram_memory, check_memory_available
from fastelm.models.base import VERBOSE, build_integer_constraint, draw_seed
from fastelm.models.network import NetworkModel, NetworkRegressor
from fastelm.models.validation import is_dask, map_rows, read_new_rows
from fastelm.pso.monitor import Monitor, Progress
from fastelm.pso.optimizers import OPTIMIZERS
from fastelm.pso.search import Search, SearchResult
from fastelm.pso.search_space import SearchSpace
from fastelm.pso.settings import SearchSettings
from fastelm.pso.swarm import SwarmParameters

NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
PAIR = [tuple, list, np.ndarray]
DEFAULT_FOLD_COUNT, MAX_PARTICLE_COUNT = 5, 100_000
BYTES_PER_COORDINATE = 64  # position, velocity, personal best and temporaries


def parse_pair(name: str, value: Any) -> tuple[float, float]:
    values = list(value) if np.ndim(value) else [value, value]
    if len(values) != 2 or not all(isinstance(v, Real) and np.isfinite(float(v)) for v in values):
        raise ValueError(f"{name} must be two finite numbers; got {value!r}")
    return float(values[0]), float(values[1])


class PSOELM(NetworkModel):
    """Base class of `PSOELMRegressor` and `PSOELMClassifier`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = NetworkModel._parameter_constraints | {
        "n_particles": [Interval(Integral, 1, MAX_PARTICLE_COUNT, closed="both")],
        "n_iter": [build_integer_constraint(0)],
        "inertia": [NON_NEGATIVE, *PAIR],
        "c1": [NON_NEGATIVE],
        "c2": [NON_NEGATIVE],
        "v_max": [POSITIVE],
        "bounds": PAIR,
        "metric": [StrOptions(set(METRICS))],
        "cv": [
            build_integer_constraint(2),
            Interval(Real, 0, 1, closed="neither"),
            HasMethods("split"),
            "cv_object",
        ],
        "search": [StrOptions(set(OPTIMIZERS))],
        "search_rows": [StrOptions({"auto"}), build_integer_constraint(10), None],
        "precision": [StrOptions({"auto", *PRECISIONS})],
        "polish": ["boolean"],
        "n_ensemble": [build_integer_constraint(1)],
        "patience": [build_integer_constraint(1), None],
        "max_time": [POSITIVE, None],
        "checkpoint": [str, os.PathLike, None],
        "callback": [callable, None],
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        n_hidden: Any = 50,
        *,
        activation: Any = "sigmoid",
        alpha: float | str = "auto",
        linear_term: bool | str = "auto",
        n_particles: int = 20,
        n_iter: int = 30,
        inertia: float | tuple[float, float] = (0.9, 0.4),
        c1: float = 1.5,
        c2: float = 1.5,
        v_max: float = 0.3,
        bounds: tuple[float, float] = (-1, 1),
        metric: str = "rmse",
        cv: Any = 5,
        search: str = "pso",
        search_rows: int | str | None = "auto",
        precision: str = "auto",
        polish: bool = True,
        n_ensemble: int = 1,
        patience: int | None = None,
        max_time: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: Callable[[Progress], object] | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.alpha = alpha
        self.linear_term = linear_term
        self.n_particles = n_particles
        self.n_iter = n_iter
        self.inertia = inertia
        self.c1 = c1
        self.c2 = c2
        self.v_max = v_max
        self.bounds = bounds
        self.metric = metric
        self.cv = cv
        self.search = search
        self.search_rows = search_rows
        self.precision = precision
        self.polish = polish
        self.n_ensemble = n_ensemble
        self.patience = patience
        self.max_time = max_time
        self.checkpoint = checkpoint
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Search for a hidden layer, and then fit the output weights on all of X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features, in their original row order. A regressor also takes a Dask collection.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, or a classifier's labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.
        groups : array-like of shape (n_samples,), optional
            Group labels for the splitter in `cv`.
        X_val, y_val : array-like, optional
            Validation rows that replace `cv`. They are never trained on.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastelm import PSOELMRegressor
        >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
        >>> sorted(PSOELMRegressor(5, n_iter=2).fit(X, X[:, 0] * X[:, 1]).scores_)
        ['elm', 'linear', 'polish', 'swarm']
        """
        with self._guard_fit():
            monitor = Monitor(self.callback, self.max_time, self.verbose)
            source = raw_source = self._read_source(X, y, sample_weight, reset=True)
            settings, seed = (
                self._build_settings(source.feature_count),
                draw_seed(self.random_state),
            )
            source, scaling, bounds = compute_robust_scaling(source)
            strategy: FoldStrategy
            if X_val is not None or y_val is not None:
                source, assignments = self._append_validation(source, bounds, X_val, y_val, groups)
                strategy = "external"
            else:
                assignments, strategy = self._build_folds(source, settings, X, y, groups)
            assignments = folds.drop_empty_folds(source, assignments)
            problem = Problem(source, scaling, assignments, self.metric, strategy == "external")
            if self.polish if self.linear_term == "auto" else self.linear_term:
                linear_term = fit_linear_term(source, scaling, assignments[-1], strategy)
                problem = problem._replace(linear_term=linear_term)
            search = Search(problem, settings, monitor, seed)
            if self.checkpoint is not None:
                is_seeded = isinstance(self.random_state, Integral)
                if problem.has_external_validation:
                    raw_source, _ = self._append_validation(raw_source, None, X_val, y_val, groups)
                search.resume(self.checkpoint, raw_source, is_seeded, self._get_cv())
            result = search.run(self.polish, self.n_ensemble)
            self._store_network(scaling, bounds, self._validate(problem, result, strategy, seed), y)
        return self

    def _validate(
        self, problem: Problem, result: SearchResult, strategy: FoldStrategy, seed: int
    ) -> Network:
        """Store the validation results, and return the final network."""
        self.history_, self.polish_history_ = result.history, result.polish_history
        self.scores_, self.diagnostics_ = result.scores, result.diagnostics | {"folds": strategy}
        network, split = result.network, result.validation_split
        holdout = Holdout.from_split(problem, result.validation_network, split, strategy)
        if problem.linear_term is not None:
            self.scores_["linear"] = holdout.drop_network().compute_error(self.metric)
            network, holdout, factors = self._blend_linear_term(problem, network, holdout, seed)
            self.diagnostics_["network_factor"] = float(factors.mean())
            last_stage = "polish" if "polish" in self.scores_ else "swarm"
            if isinstance(self, RegressorMixin) and (last_stage == "swarm" or factors.min() < 1):
                self.scores_[last_stage] = holdout.compute_error(self.metric)
        self._calibrate(holdout.sample, holdout.predict())
        return network

    def _build_settings(self, feature_count: int) -> SearchSettings:
        """Convert the parameters to Python numbers, so equal values have equal fingerprints."""
        low, high = parse_pair("bounds", self.bounds)
        if low >= high:
            raise ValueError(f"bounds must be (low, high) with low < high; got {self.bounds!r}")
        if self.n_ensemble > self.n_particles and not self.polish:
            raise ValueError("With polish=False, n_ensemble can't exceed n_particles")
        velocity_parameters = float(self.c1), float(self.c2), float(self.v_max)
        sizes = int(self.n_particles), int(self.n_iter)
        space = SearchSpace(feature_count, *self._get_candidates(), low, high)
        check_gram_memory(1, space.widths[-1], 1)
        byte_count = BYTES_PER_COORDINATE * int(self.n_particles) * space.weight_count
        advice = "Use fewer particles or hidden nodes"
        check_memory_available(byte_count, f"n_particles={self.n_particles}", advice)
        return SearchSettings(
            space,
            SwarmParameters(
                *sizes, parse_pair("inertia", self.inertia), *velocity_parameters, self.search
            ),
            self.alpha if isinstance(self.alpha, str) else float(self.alpha),
            int(self.search_rows) if isinstance(self.search_rows, Integral) else self.search_rows,
            self.precision,
            self.patience and int(self.patience),
        )

    def _build_folds(
        self, source: Source, settings: SearchSettings, X: Any, y: Any, groups: Any
    ) -> tuple[list[folds.FoldAssignment], FoldStrategy]:
        """Convert `cv` to folds. X, y and `groups` are the arguments of a splitter."""
        cv = self._get_cv()
        if isinstance(cv, str):
            raise ValueError(f"cv must be a number, a splitter or a list of splits; got {cv!r}")
        if not isinstance(cv, Real):
            if is_dask(X):  # a splitter needs only the row count
                X, y = np.empty((source.row_count, 0)), None
            splits = cv.split(X, y, groups) if hasattr(cv, "split") else cv
            return folds.build_folds_from_splits(splits, source.row_count), "splitter"
        if groups is not None:
            raise ValueError("groups needs a splitter that reads them, such as cv=GroupKFold(5)")
        fold_assignment, strategy = select_folds(source, cv, settings.space.weight_count)
        return folds.partition_k_fold(fold_assignment), strategy

    def _get_cv(self) -> Any:
        return DEFAULT_FOLD_COUNT if self.cv is None else self.cv

    def _append_validation(
        self, source: Source, bounds: Floats | None, X_val: Any, y_val: Any, groups: Any
    ) -> tuple[Source, list[folds.FoldAssignment]]:
        """Return the training rows followed by X_val, and the fold that validates on X_val."""
        if X_val is None or y_val is None or groups is not None:
            raise ValueError("Give X_val and y_val together, and without groups")
        validation = self._read_source(X_val, y_val, None, reset=False)
        if type(validation) is not type(source):
            raise TypeError("X and X_val must both be Dask collections, or neither")
        if validation.target_count != source.target_count:
            raise ValueError(
                f"y_val has {validation.target_count} targets, but y has {source.target_count}"
            )
        compute_scaling(validation, suffix="_val")  # for its checks
        validation = validation.map_selections(set_feature_bounds, bounds)
        is_validation = np.repeat([False, True], [source.row_count, validation.row_count])
        return source.concatenate_sources(validation), [folds.build_holdout(is_validation)]


class PSOELMRegressor(NetworkRegressor, PSOELM):
    """An extreme learning machine for regression, with a searched and polished hidden layer.

    Parameters
    ----------
    n_hidden, activation, alpha, random_state, n_jobs
        As for `ELMRegressor`. The particles encode the choice among candidates.
    linear_term : bool or "auto", default="auto"
        Fit a cross-validated ridge regression first, and the network on its residuals. Validation
        can shrink the network to zero. "auto" is the value of `polish`.
    n_particles, n_iter : int, default=20, 30
        The swarm's size and its number of iterations.
    inertia : float or (float, float), default=(0.9, 0.4)
        A constant inertia weight, or its first and last value.
    c1, c2, v_max : float, default=1.5, 1.5, 0.3
        The cognitive and social acceleration coefficients, and the velocity limit.
    bounds : (float, float), default=(-1, 1)
        The range of the input weights and biases in the swarm. The polish may leave it.
    metric : {"rmse", "mae"}, default="rmse"
        The validation error.
    cv : int, float, splitter, iterable of (train, validation) or None, default=5
        The number of folds, the fraction of the rows to hold out, or explicit splits. None is 5.
        For a number, folds are contiguous if the rows are serially dependent and interleaved
        otherwise, and rows with equal features share a fold.
    search : {"pso", "ga", "de", "gwo", "random"}, default="pso"
        The population-based optimizer.
    search_rows : "auto", int or None, default="auto"
        The size of the row sample that scores the particles. None is all rows, in the polish too.
    precision : {"auto", "int8", "int16", "float32", "float64"}, default="auto"
        The swarm's precision, which the polish raises as needed. The final fit is in float64.
    polish : bool, default=True
        Refine the swarm's layer by gradient descent. False is the published algorithm.
    n_ensemble : int, default=1
        Average this many networks, as one wider ELM.
    patience : int, optional
        Stop the swarm after this many iterations without improvement.
    max_time : float, optional
        The timeout of the search in seconds, after which the best layer so far is fitted.
    checkpoint : str or path-like, optional
        Save the swarm to this file after each iteration, and resume from it.
    callback : callable, optional
        Receives a `Progress` after each step. A true result stops the search.
    verbose : "auto" or bool, default="auto"
        Show a progress bar; "auto" shows it on a terminal or in a notebook.

    Attributes
    ----------
    history_, polish_history_ : ndarray
        The lowest validation error after each step, in the target's units.
    scores_ : dict
        Errors on the same validation rows: of a plain "elm", the "swarm" alone, the "linear" term
        alone, and the model after the "polish".
    diagnostics_ : dict
        The saturation, the convergence, and what each automatic setting selected.
    intervals_ : dict
        The noise scale and the residual quantiles that `predict_interval` reads.
    input_weights_, biases_, output_weights_, linear_weights_, intercept_
        As for `ELMRegressor`, like the scaling, `n_hidden_`, `activation_` and `alpha_`.

    Examples
    --------
    >>> from fastelm import PSOELMRegressor
    >>> X = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    >>> y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    >>> PSOELMRegressor(20, random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.99
    True
    """

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Compute conformal prediction intervals, which are wider where the target is noisier.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to predict.
        coverage : float in (0, 1), default=0.9
            The probability that an interval contains its target, for rows that are distributed
            like the validation rows.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper bound, symmetric around the prediction.

        Examples
        --------
        >>> from fastelm import PSOELMRegressor
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(0, 10, (5000, 1))
        >>> model = PSOELMRegressor(5, random_state=0).fit(X, X[:, 0] + rng.normal(size=5000))
        >>> model.predict_interval([[5.0]], coverage=0.95).round()
        array([[3., 7.]])
        """
        X, predictor = read_new_rows(self, X), self._get_predictor()
        target_count = len(predictor.intercept)

        def fill_bounds(rows: Floats, out: Floats) -> bool:
            predictions = np.empty((len(rows), target_count))
            if is_finite := predictor.fill_outputs(rows, predictions):
                bounds = compute_intervals(self.intervals_, rows, predictions, coverage)
                out[...] = bounds.reshape(out.shape)
            return is_finite

        with limit_threads(self.n_jobs):
            bounds = map_rows(X, 2 * target_count, fill_bounds)
        return bounds.reshape(-1, *np.shape(self.intercept_), 2)

    def _calibrate(self, sample: RowSample, outputs: Floats) -> None:
        X = np.ascontiguousarray(sample.X, np.float64)
        self.intervals_ = fit_intervals(X, outputs, sample.y - outputs, sample.weights)
