"""The outputs of a fitted ELM: H @ output_weightsᵀ + Z @ linear_weightsᵀ + intercept.

Z is X, clipped to any feature bounds and standardized, and H is the hidden layer's output on Z.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastelm.elm.ridge import Network
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_outputs
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_real_array
from fastelm.kernels.staging.blocks import Scaling


class Predictor(NamedTuple):
    """A fitted ELM in the targets' units. Each weight array has one row for each target."""

    feature_scaling: Scaling
    layer: Layers
    output_weights: Floats
    linear_weights: Floats
    intercept: Floats
    feature_bounds: Floats | None = None

    @classmethod
    def from_network(cls, network: Network, scaling: Scaling) -> Predictor:
        """Convert a network that was fitted on [X, y] standardized by `scaling`."""
        layer, d = network.layer, network.layer.feature_count
        target_scale = scaling.scale[d:, np.newaxis]
        coef = network.coef * target_scale
        output_weights = coef[:, 1:].copy()
        offset = ACTIVATIONS[layer.activation].offset * output_weights.sum(axis=1)
        intercept = scaling.mean[d:] + coef[:, 0] - offset
        linear_weights = np.zeros((len(coef), d))
        if network.linear_coef is not None:
            linear_coef = network.linear_coef * target_scale
            linear_weights, intercept = linear_coef[:, 1:].copy(), intercept + linear_coef[:, 0]
        feature_scaling = Scaling(scaling.mean[:d], scaling.scale[:d])
        return cls(feature_scaling, layer, output_weights, linear_weights, intercept)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Predictor:
        """Read an estimator's fitted attributes, and check their shapes for the compiled code."""
        scaling, layer = read_hidden_layer(attributes)
        weights, width = attributes["output_weights_"], layer.n_hidden
        output_weights = np.array(weights, copy=None, ndmin=2)  # faster than np.atleast_2d
        linear_weights = np.array(attributes["linear_weights_"], copy=None, ndmin=2)
        if output_weights.shape[1:] != (width,):
            check_real_array("output_weights_", weights, (width,), (None, width))
        if linear_weights.shape != (shape := (len(output_weights), layer.feature_count)):
            check_real_array("linear_weights_", linear_weights, shape)
        intercept = np.array(attributes["intercept_"], copy=None, ndmin=1)
        bounds = attributes["feature_bounds_"]
        return cls(scaling, layer, output_weights, linear_weights, intercept, bounds)

    def fill_outputs(self, X: Floats, out: Floats) -> bool:
        """Write the outputs for the dense rows X to `out`. Return whether X is finite."""
        scaling, layer, output_weights, linear_weights, intercept, bounds = self
        if bounds is not None and np.isfinite(X).all():
            X = X.clip(*bounds)
        slopes = linear_weights if np.count_nonzero(linear_weights) else None
        return compute_outputs(X, scaling, layer, output_weights, intercept, out, slopes)

    def predict(self, X: Floats) -> Floats:
        """Return the outputs, of shape (rows, targets), for dense and finite rows."""
        out = np.empty((len(X), len(self.intercept)))
        self.fill_outputs(X, out)
        return out


def read_hidden_layer(attributes: Mapping[str, Any]) -> tuple[Scaling, Layers]:
    """Read the fitted scaling and hidden layer, and check their shapes for the compiled code."""
    d = attributes["n_features_in_"]
    mean = np.asarray(attributes["feature_mean_"], np.float64)
    scale = np.asarray(attributes["feature_scale_"], np.float64)
    rows = attributes["input_weights_"], np.array(attributes["biases_"], copy=None, ndmin=2)
    weights = np.concatenate(rows, dtype=np.float64)
    if not (mean.shape == scale.shape == (d,) and weights.ndim == 2 and len(weights) == d + 1):
        raise ValueError(f"The fitted weights and scaling do not match n_features_in_={d}")
    return Scaling(mean, scale), Layers(weights[np.newaxis], attributes["activation_"])
