"""The cascaded hidden space: random nodes, compressed layer by layer to a few components."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils._param_validation import StrOptions

from fastelm.data.extreme_values import compute_robust_scaling
from fastelm.data.source import LocalSource, RowSelection
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_hidden, compute_outputs
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_real_array, check_sample_weight
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.runtime.memory import check_gram_memory
from fastelm.kernels.staging.blocks import Scaling
from fastelm.models.base import COMMON_PARAMETERS, VERBOSE, build_integer_constraint, draw_seed
from fastelm.models.hidden_layer import HiddenLayerModel
from fastelm.models.validation import Fill, map_rows, read_features, read_new_rows, reject_dask
from fastelm.progress import log_duration, open_progress_bar
from fastelm.switching.cascade import allocate_components, draw_hidden_nodes, fit_cascade

# In standard deviations. Features of about unit range keep the nodes in their smooth part, where
# the first components span the low-order polynomials.
INPUT_RANGE = 4.0
MAX_NONLINEAR_COMPONENTS = 48


class CascadeModel(HiddenLayerModel):
    """The base class of the transformer and of CHS-FCR."""

    n_hidden: int
    n_layers: int
    n_components: Any
    activation: str
    verbose: bool | str
    offset_: Any

    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_PARAMETERS | {
        "n_hidden": [build_integer_constraint(1)],
        "n_layers": [build_integer_constraint(1)],
        "n_components": [build_integer_constraint(1), StrOptions({"auto"}), None],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "verbose": VERBOSE,
    }

    def _count_components(self, max_count: int) -> int:
        """Return, for "auto", the number of terms of a quadratic in x, plus one per feature."""
        if self.n_components != "auto":
            return int(self.n_components or self.n_hidden)
        d = self.n_features_in_
        count = min(d * (d + 5) // 2, d + MAX_NONLINEAR_COMPONENTS, self.n_hidden, max_count)
        return int(max(count, 1))

    def _fit_cascade(
        self, selection: RowSelection, scaling: Scaling, width: int, seed: int, may_spill: bool
    ) -> Floats:
        """Fit the cascade, and return the rows' `width` components. `scaling` standardizes X."""
        if self.n_layers > self.n_hidden:
            raise ValueError(f"n_layers={self.n_layers} is more than n_hidden={self.n_hidden}")
        check_gram_memory(6, -(-self.n_hidden // self.n_layers) + width, 0)
        source, d = LocalSource([selection]), self.n_features_in_
        nodes = Layers(draw_hidden_nodes(seed, d, self.n_hidden)[np.newaxis], self.activation)
        scaling = Scaling(scaling.mean[:d], INPUT_RANGE * scaling.scale[:d])
        self._store_layer(scaling, nodes)
        self.n_components_, Z = width, allocate_components(source.row_count, width, may_spill)
        self.components_ = self.offset_ = self.explained_variance_ = None
        if self.n_components is None:
            for chunk in source.iterate_chunks():
                compute_hidden(chunk.read()[0], scaling, nodes, Z[chunk.rows])
            return Z
        with (
            log_duration(f"Cascade of {self.n_layers} layers on {source.row_count:,} rows"),
            open_progress_bar(self.verbose, "cascade", self.n_layers) as advance,
        ):
            cascade = fit_cascade(source, scaling, nodes, self.n_layers, Z, advance)
        self.components_, self.offset_, self.explained_variance_ = cascade
        return Z

    def _get_cascade(self) -> tuple[Scaling, Layers, Floats | None]:
        """Collect the fitted attributes, and check their shapes before compiled code reads them."""
        scaling, nodes = self._get_hidden_layer()
        shape = (max(self.n_components_, 1), nodes.n_hidden)
        if self.components_ is not None:
            return scaling, nodes, check_real_array("components_", self.components_, shape)
        if self.n_components_ != nodes.n_hidden:
            raise ValueError(
                f"Without components_, n_components_={self.n_components_} must match the "
                f"number of nodes, {nodes.n_hidden}"
            )
        return scaling, nodes, None

    def _build_component_fill(self) -> Fill:
        scaling, nodes, components = self._get_cascade()
        if components is None:
            return lambda rows, out: compute_hidden(rows, scaling, nodes, out)
        return lambda rows, out: compute_outputs(
            rows, scaling, nodes, components, self.offset_, out
        )


class CascadedHiddenSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CascadeModel):
    """A few nonlinear features, compressed from many random nodes.

    Each layer draws its nodes on the standardized X, concatenates them with the previous
    components, and keeps the leading principal components.

    Parameters
    ----------
    n_hidden : int, default=500
        The total number of nodes in all layers.
    n_layers : int, default=5
        The number of layers.
    n_components : int, "auto" or None, default="auto"
        The number of components. For d features, "auto" is d(d + 5)/2, at most d + 48.
        None keeps every node. Components beyond the rank of the hidden space are zero.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        The nodes' activation function.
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

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> CascadedHiddenSpace(n_components=4, random_state=0).fit_transform(X).shape
    (100, 4)
    """

    def __init__(
        self,
        n_hidden: int = 500,
        *,
        n_layers: int = 5,
        n_components: int | str | None = "auto",
        activation: str = "sigmoid",
        verbose: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.n_layers = n_layers
        self.n_components = n_components
        self.activation = activation
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw the nodes and fit the projection.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. A memory map is read in blocks.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        self
            The fitted transformer.
        """
        self._fit(X, sample_weight, may_spill=isinstance(X, np.memmap))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """Fit, and return the components that the fit computed.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. A memory map is read in blocks.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The components.
        """
        return self._fit(X, sample_weight, may_spill=False)

    def transform(self, X: Any) -> Floats:
        """Compute the components of new rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. A memory map is read in blocks.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The components.
        """
        X = read_new_rows(self, X)
        with limit_threads(self.n_jobs):
            return map_rows(
                X, self.n_components_, self._build_component_fill(), self.feature_bounds_
            )

    def _fit(self, X: Any, sample_weight: Any, may_spill: bool) -> Floats:
        with self._guard_fit():
            reject_dask(self, sample_weight)
            X = read_features(self, X, reset=True)
            weights = check_sample_weight(sample_weight, X.shape[0])
            selection = RowSelection(X, np.broadcast_to(0.0, (X.shape[0], 1)), weights)  # no target
            _, scaling, self.feature_bounds_ = compute_robust_scaling(LocalSource([selection]))
            selection = selection._replace(feature_bounds=self.feature_bounds_)
            seed = draw_seed(self.random_state)
            width = self._count_components(self.n_hidden)
            return self._fit_cascade(selection, scaling, width, seed, may_spill)

    def __sklearn_is_fitted__(self) -> bool:
        return "components_" in vars(self)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_
