"""A hidden layer and its scaling as fitted attributes, for the ELMs and the cascade."""

from fastelm.elm.prediction import read_hidden_layer
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.staging.blocks import Scaling
from fastelm.models.base import Estimator


class HiddenLayerModel(Estimator):
    """Base class of the estimators with a hidden layer."""

    def _store_layer(self, scaling: Scaling, layer: Layers) -> None:
        d = layer.feature_count
        self.feature_mean_, self.feature_scale_ = scaling.mean[:d], scaling.scale[:d]
        self.input_weights_ = layer.weights[0, :-1].copy()
        self.biases_ = layer.weights[0, -1].copy()
        self.activation_, self.n_hidden_ = layer.activation, layer.n_hidden

    def _get_hidden_layer(self) -> tuple[Scaling, Layers]:
        return read_hidden_layer(vars(self))
