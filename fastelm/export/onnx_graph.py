"""An ELM regressor as an ONNX graph: scale, project, activate, combine."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

import fastelm
from fastelm.auto.model import AutoPredictor
from fastelm.tabular.table_model import TableModel

if TYPE_CHECKING:
    from onnx import ModelProto

    from fastelm.export.onnx_builder import GraphBuilder

OPERATORS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "sine": "Sin"}


def to_onnx(model: Any, *, dtype: DTypeLike = np.float64) -> ModelProto:
    """Convert a fitted regressor to an ONNX graph from unscaled ``X`` to ``prediction``.

    The graph computes in float64, because large output weights cancel each other.

    Parameters
    ----------
    model : ELMRegressor, PSOELMRegressor, AutoELMRegressor or TableModel
        For a `TableModel`, the graph's ``X`` is the result of ``model.transform``.
        A text column of AutoELM is passed as each value's index in `categories_`, or NaN.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        Element type of the graph's input and output.

    Returns
    -------
    onnx.ModelProto

    Examples
    --------
    >>> from fastelm import ELMRegressor, to_onnx
    >>> model = ELMRegressor().fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> to_onnx(model).graph.output[0].name
    'prediction'
    """
    from fastelm.export.onnx_builder import GraphBuilder  # needs the onnx extra

    model = model.estimator if isinstance(model, TableModel) else model
    if not isinstance(
        model, fastelm.ELMRegressor | fastelm.PSOELMRegressor | fastelm.AutoELMRegressor
    ):
        raise TypeError(
            f"to_onnx takes an ELM, PSO-ELM or AutoELM regressor, not {type(model).__name__}"
        )
    check_is_fitted(model)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, not {np.dtype(dtype)}")

    op = GraphBuilder(model.n_features_in_, np.dtype(dtype))
    if isinstance(model, fastelm.AutoELMRegressor):
        from fastelm.export.onnx_auto import add_auto_elm

        predictor, shape = AutoPredictor.from_attributes(vars(model)), np.shape(model.intercept_)
        return op.build_model(type(model).__name__, add_auto_elm(op, predictor, not shape), shape)
    features = op.input
    if (bounds := model.feature_bounds_) is not None:
        features = op("Min", op("Max", features, bounds[0]), bounds[1])
    scaled = op("Div", op("Sub", features, model.feature_mean_), model.feature_scale_)
    hidden = _add_hidden_layer(op, scaled, model.input_weights_, model.biases_, model.activation_)
    prediction = op("Add", op("MatMul", hidden, model.output_weights_.T), model.intercept_)
    prediction = op("Add", prediction, op("MatMul", scaled, model.linear_weights_.T))
    return op.build_model(type(model).__name__, prediction, np.shape(model.intercept_))


def _add_hidden_layer(
    op: GraphBuilder, x: str, W: np.ndarray, b: np.ndarray, activation: str
) -> str:
    if activation != "rbf":
        return op(OPERATORS[activation], op("Add", op("MatMul", x, W), b))
    norms = op("Add", op("ReduceSumSquare", x, axes=[1]), (W**2).sum(axis=0))
    squared_distances = op("Add", norms, op("MatMul", x, -2 * W))
    return op("Exp", op("Mul", squared_distances, -np.exp(b) / len(W)))
