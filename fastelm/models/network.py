"""The fitted attributes and the prediction that all ELM estimators share."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from fastelm.data.sampling import RowSample
from fastelm.data.source import LocalSource, Source
from fastelm.elm.holdout import Holdout
from fastelm.elm.prediction import Predictor
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Network
from fastelm.elm.saturation import compute_saturation
from fastelm.elm.shrinkage import shrink_network
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_choice
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.staging.blocks import Scaling
from fastelm.models.base import COMMON_PARAMETERS, build_integer_constraint
from fastelm.models.hidden_layer import HiddenLayerModel
from fastelm.models.validation import is_dask, map_rows, predict_lazily, read_new_rows, read_rows

CANDIDATE_TYPES = [list, tuple, range, np.ndarray]
MAX_TARGET_COUNT = 20_000


class NetworkModel(HiddenLayerModel):
    """Base class of the estimators with a hidden layer, output weights and a linear term."""

    n_hidden: Any
    activation: Any
    linear_term: bool | str
    output_weights_: Floats
    linear_weights_: Floats
    intercept_: Any

    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_PARAMETERS | {
        "n_hidden": [build_integer_constraint(1), *CANDIDATE_TYPES],
        "activation": [StrOptions(set(ACTIVATIONS)), *CANDIDATE_TYPES],
        "alpha": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "linear_term": ["boolean", StrOptions({"auto"})],
    }

    def saturation(self, X: Any) -> Floats:
        """Compute the fraction of the rows on which each hidden node's activation is flat.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to evaluate.

        Returns
        -------
        ndarray of shape (n_hidden_,)
            Fractions in [0, 1].

        Examples
        --------
        >>> from fastelm import ELMRegressor
        >>> model = ELMRegressor(3, random_state=0).fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
        >>> model.saturation([[1.0], [1e6]])
        array([0.5, 0.5, 0.5])
        """
        X = read_new_rows(self, X)
        with limit_threads(self.n_jobs):
            source = LocalSource.from_arrays(X, np.empty((X.shape[0], 0)))
            return compute_saturation(source, *self._get_hidden_layer())

    def _get_candidates(self) -> tuple[list[int], list[str]]:
        """Return the candidate widths in ascending order, and the candidate activations."""
        widths = np.ravel(np.array(self.n_hidden, object)).tolist()
        activations = np.ravel(np.array(self.activation, object)).tolist()
        if not widths or not all(isinstance(size, Integral) and int(size) > 0 for size in widths):
            raise ValueError(f"n_hidden must list positive integers; got {self.n_hidden!r}")
        for name in activations or [self.activation]:
            check_choice("activation", name, ACTIVATIONS)
        return sorted(set(map(int, widths))), list(dict.fromkeys(map(str, activations)))

    def _read_source(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Source:
        """Validate the rows. With `reset`, also store the features' and classes' attributes."""
        raise NotImplementedError

    def _has_flat_output(self, y: Any) -> bool:
        """Return whether the outputs for the training target `y` have no target axis."""
        raise NotImplementedError

    def _blend_linear_term(
        self, problem: Problem, network: Network, holdout: Holdout, seed: int
    ) -> tuple[Network, Holdout, Floats]:
        """Shrink both networks toward the linear term, and also return the factors."""
        return shrink_network(network, holdout)

    def _calibrate(self, sample: RowSample, outputs: Floats) -> None:
        """Store what the uncertainty estimates need, from rows that `outputs` did not train on."""

    def _store_network(
        self, scaling: Scaling, feature_bounds: Floats | None, network: Network, y: Any
    ) -> None:
        """Set the fitted attributes, in the units of the training target `y`."""
        predictor = Predictor.from_network(network, scaling)._replace(feature_bounds=feature_bounds)
        self._store_predictor(predictor, self._has_flat_output(y))
        self.alpha_ = network.alpha

    def _store_predictor(self, predictor: Predictor, has_flat_output: bool) -> None:
        self._store_layer(predictor.feature_scaling, predictor.layer)
        self.feature_bounds_ = predictor.feature_bounds
        index = 0 if has_flat_output else slice(None)
        self.output_weights_ = predictor.output_weights[index]
        self.linear_weights_ = predictor.linear_weights[index]
        self.intercept_ = float(predictor.intercept[0]) if has_flat_output else predictor.intercept

    def _get_predictor(self) -> Predictor:
        return Predictor.from_attributes(vars(self))

    def _compute_outputs(self, X: Any) -> Floats:
        X, predictor = read_new_rows(self, X), self._get_predictor()
        with limit_threads(self.n_jobs):
            outputs = map_rows(X, len(predictor.output_weights), predictor.fill_outputs)
        return outputs[:, 0] if self.output_weights_.ndim == 1 else outputs


class NetworkRegressor(RegressorMixin, NetworkModel):
    """Base class of the ELM regressors."""

    def predict(self, X: Any) -> Any:
        """Predict the targets, in their original units.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            It has as many dimensions as the training target. For Dask input, a lazy collection.

        Examples
        --------
        >>> from fastelm import ELMRegressor
        >>> X = np.linspace(0, 2, 50).reshape(-1, 1)
        >>> ELMRegressor(random_state=0).fit(X, X[:, 0] ** 2).predict([[1.5]]).round(2)
        array([2.25])
        """
        return predict_lazily(self, X) if is_dask(X) else self._compute_outputs(X)

    def _read_source(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Source:
        source = read_rows(self, X, y, sample_weight, reset)
        if source.target_count > MAX_TARGET_COUNT:
            raise ValueError(
                f"y has {source.target_count} targets, and the maximum is {MAX_TARGET_COUNT}. "
                "Fit groups of targets separately."
            )
        return source

    def _has_flat_output(self, y: Any) -> bool:
        return (y if hasattr(y, "ndim") else np.asarray(y)).ndim == 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
