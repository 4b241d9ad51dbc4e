"""CHS-FCR: fuzzy c-regression in a cascaded hidden space, so that each model can be a curve."""

from typing import Any, ClassVar, Self

import numpy as np

from fastelm.data.scaling import compute_scaling
from fastelm.data.source import LocalSource
from fastelm.kernels.elm.predict import compute_outputs
from fastelm.kernels.fcr.mixture import compute_linear_outputs
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import split_into_blocks
from fastelm.kernels.staging.row_tiles import FEATURES, ONE
from fastelm.models.base import draw_seed
from fastelm.models.cascade import INPUT_RANGE, CascadeModel
from fastelm.models.switching import AUTO, SwitchingModel
from fastelm.models.validation import Fill
from fastelm.switching.sampling import FullRows, count_weighted_rows
from fastelm.switching.shrinkage import DEVIATION_DECAY, limit_deviations

ROWS_PER_COMPONENT = 8  # of each model, beyond the first three components
UNCOMPRESSED_ALPHA = 1e-3  # hundreds of nodes are nearly collinear


class CHSFCRegressor(SwitchingModel, CascadeModel):
    """Fuzzy c-regression on the components of a `CascadedHiddenSpace` (CHS-FCR).

    HS-FCR, on one uncompressed layer, is ``n_layers=1, n_components=None``.

    Parameters
    ----------
    n_models : int or "auto", default=2
        The number of models, c, at most 100. "auto" selects up to 20 by penalized likelihood.
    n_hidden : int, default=500
        The total number of nodes in all layers.
    n_layers : int, default=5
        The number of layers.
    n_components : int, "auto" or None, default="auto"
        The number of components. For d features, "auto" is d(d + 5)/2, at most d + 48, and fewer
        for few rows.
        None keeps every node. Components beyond the rank of the hidden space are zero.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        The nodes' activation function.
    m : float, default=2.0
        The fuzzifier, in (1, 100]. Near 1, each row belongs to one model.
    robust : {None, "noise", "weights"}, default="noise"
        The protection from outliers: a noise cluster, or a dynamic weight for each row.
    gate : {"learned", "centres"}, default="learned"
        How `predict` mixes the models. "learned" trains a softmax gate with copies of the models,
        and shrinks the result toward a global linear fit. "centres" uses the fuzzy c-means
        memberships of x in the models' centers, as published.
    alpha : float or "auto", default="auto"
        The ridge penalty on the models. "auto" is 0, or 0.001 with ``n_components=None``.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" is from 8 to a few hundred, within a fixed work budget.
    tol : float, default=1e-8
        The fit stops when two iterations decrease the objective by less than this fraction.
    max_iter : int, default=1000
        The maximum number of iterations on all rows.
    verbose : bool or "auto", default="auto"
        Whether to show a progress bar; "auto" shows it in terminals and notebooks.
    random_state : int, Generator, RandomState or None, default=None
        The seed.
    n_jobs : int or None, default=None
        The thread count; None uses every available core. It changes no result.

    Attributes
    ----------
    feature_bounds_ : ndarray of shape (2, n_features) or None
        If a few training cells were extreme, the bounds to which X is clipped first.
    feature_mean_, feature_scale_ : ndarray of shape (n_features,)
        The scaled features are ``S = (X - feature_mean_) / feature_scale_``.
    input_weights_ : ndarray of shape (n_features, n_hidden_)
        The nodes of all layers are ``H = g(S @ input_weights_ + biases_)``.
    biases_ : ndarray of shape (n_hidden_,)
        The nodes' biases.
    components_ : ndarray of shape (n_components_, n_hidden_) or None
        The components are ``Z = H @ components_.T + offset_``, or H if this is None.
    offset_, explained_variance_ : ndarray of shape (n_components_,) or None
        Each component's offset and variance.
    n_hidden_, n_components_ : int
        The numbers of nodes and of components.
    activation_ : str
        The name of g.
    output_weights_ : ndarray of shape (n_models_, n_components_)
        The models predict ``Z @ output_weights_.T + intercept_``.
    intercept_ : ndarray of shape (n_models_,)
        The models' intercepts. The models are sorted by their prediction at the mean row.
    n_models_ : int
        The number of models.
    objective_ : float
        The final objective J, in squared units of y.
    history_ : ndarray of shape (n_iter_,)
        J after each iteration.
    n_iter_ : int
        The number of iterations on all rows.
    sigma_ : float
        The standard deviation of the inliers' residuals.
    shrinkage_ : float or None
        The weight of the mixture against the global linear fit: 0 is the linear fit alone. None
        with ``gate="centres"``.
    linear_weights_ : ndarray of shape (n_features,)
        The global linear fit is ``S @ linear_weights_ + linear_intercept_``.
    linear_intercept_ : float
        Its intercept. The linear fit is zero with ``gate="centres"``.
    experts_, gate_ : ndarray of shape (n_models_, n_components_ + 1) or None
        With a = [1, z], the mixture is ``softmax(gate_ @ a) @ (experts_ @ a)``.
    deviation_range_ : ndarray of shape (2,) or None
        The prediction is ``linear + shrinkage_ * (mixture - linear)`` while the deviation
        ``mixture - linear`` is in this range, 1.5 times that of the linear training residuals.
    deviation_decay_ : float
        The slope at which the deviation returns to 0 beyond that range. Far from the training
        rows the components grow like powers of x, so only the linear fit extrapolates.
    centres_ : ndarray of shape (n_models_, n_components_)
        Each model's center.
    centre_scale_ : ndarray of shape (n_components_,)
        Each component's unit in the distance to a center.

    Examples
    --------
    >>> x = np.tile(np.linspace(-1, 1, 30), 2)
    >>> y = np.append(x[:30] ** 2, 4 - x[30:] ** 2)
    >>> model = CHSFCRegressor(n_components=3, random_state=0).fit(x[:, np.newaxis], y)
    >>> model.predict_models([[0.5]]).round(2)
    array([[0.25, 3.75]])
    """

    deviation_range_: Any

    _weights_attribute = "output_weights_"
    _parameter_constraints: ClassVar[dict[str, Any]] = (
        CascadeModel._parameter_constraints
        | SwitchingModel._parameter_constraints
        | {"alpha": [*SwitchingModel._parameter_constraints["alpha"], AUTO]}
    )

    def __init__(
        self,
        n_models: int | str = 2,
        *,
        n_hidden: int = 500,
        n_layers: int = 5,
        n_components: int | str | None = "auto",
        activation: str = "sigmoid",
        m: float = 2.0,
        robust: str | None = "noise",
        gate: str = "learned",
        alpha: float | str = "auto",
        n_init: int | str = "auto",
        tol: float = 1e-8,
        max_iter: int = 1000,
        verbose: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_models = n_models
        self.n_hidden = n_hidden
        self.n_layers = n_layers
        self.n_components = n_components
        self.activation = activation
        self.m = m
        self.robust = robust
        self.gate = gate
        self.alpha = alpha
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the cascade, then FCR on its components, then the gate.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. A memory map is read in blocks.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._guard_fit():
            inputs = self._read_rows(X, y, sample_weight)
            selection, seed = inputs.selection, draw_seed(self.random_state)
            n_models = 2 if self.n_models == "auto" else self.n_models
            rows_per_model = count_weighted_rows(selection) // n_models
            max_count = min(3 + rows_per_model // ROWS_PER_COMPONENT, rows_per_model - 1)
            component_count, may_spill = self._count_components(max_count), isinstance(X, np.memmap)
            Z = self._fit_cascade(selection, inputs.scaling, component_count, seed, may_spill)
            default_alpha = UNCOMPRESSED_ALPHA if self.n_components is None else 0.0
            alpha = default_alpha if isinstance(self.alpha, str) else self.alpha
            selection = selection._replace(X=Z, feature_bounds=None)
            rows = FullRows(selection, compute_scaling(LocalSource([selection])))
            result = self._fit_models(rows, inputs, alpha, seed + 1)
            self.centre_scale_ = np.ones(component_count)  # so low-variance components count little
            self.linear_weights_ = np.zeros(self.n_features_in_)
            self.linear_intercept_, self.deviation_range_ = 0.0, None
            self.deviation_decay_ = DEVIATION_DECAY
            if (predictor := result.predictor) is not None:
                mean, scale = (array[-1] for array in inputs.scaling)
                linear = scale * predictor.linear_coefficients
                self.linear_weights_ = INPUT_RANGE * linear[FEATURES:]
                self.linear_intercept_ = float(mean + linear[ONE])
                self.deviation_range_ = scale * predictor.deviation_range
        return self

    def _get_model_feature_count(self) -> int:
        return self.n_components_

    def _has_streaming_fill(self) -> bool:
        return False

    def _build_linear_fill(
        self, coefficients: Floats, linear_weights: Floats | None = None
    ) -> Fill:
        """Fold the projection into the coefficients, so that no components are computed."""
        scaling, nodes, components = self._get_cascade()
        intercept, weights = coefficients[:, ONE], coefficients[:, FEATURES:]
        if components is not None:
            with limit_blas_threads():
                intercept, weights = intercept + weights @ self.offset_, weights @ components
        return lambda rows, out: compute_outputs(
            rows, scaling, nodes, weights, intercept, out, linear_weights
        )

    def _build_mixture_fill(self, mixture: Floats) -> Fill:
        """Compute the experts, the scores and the linear term in one pass over the nodes."""
        self._check_shapes(linear_weights_=(self.n_features_in_,), deviation_range_=(2,))
        count = len(mixture)
        linear_weights = np.zeros((count + 1, self.n_features_in_))
        linear_weights[-1] = self.linear_weights_
        padded = np.vstack([mixture, np.zeros_like(mixture[0])])
        padded[-1, ONE] = self.linear_intercept_
        fill_outputs = self._build_linear_fill(padded, linear_weights)
        identity = np.eye(count, FEATURES + count + 1, FEATURES)

        def fill(rows: Floats, out: Floats) -> bool:
            outputs = np.empty((len(rows), count + 1))
            is_finite = fill_outputs(rows, outputs)
            compute_linear_outputs(outputs, identity, out)
            linear = outputs[:, -1:]
            limited = limit_deviations(out - linear, self.deviation_range_, self.deviation_decay_)
            out[:] = linear + self.shrinkage_ * limited
            return is_finite

        return fill

    def _compose_features(self, fill: Fill) -> Fill:
        fill_components, component_count = self._build_component_fill(), self.n_components_

        def fill_from_components(rows: Floats, out: Floats) -> bool:
            is_finite = True
            for block in split_into_blocks(len(rows), component_count):
                Z = np.empty((block.stop - block.start, component_count))
                is_finite &= fill_components(rows[block], Z)
                fill(Z, out[block])
            return is_finite

        return fill_from_components
