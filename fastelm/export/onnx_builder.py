"""Incremental construction of an ONNX graph that computes in float64."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import fastelm

try:
    from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
except ModuleNotFoundError as error:
    message = 'fastelm.to_onnx needs the onnx extra: pip install "fastelm[onnx]"'
    raise ModuleNotFoundError(message, name=error.name) from error

OPSET = 17


class GraphBuilder:
    """A graph from ``X`` to ``prediction``, both of `dtype`. `input` names ``X`` in float64."""

    def __init__(self, feature_count: int, dtype: np.dtype) -> None:
        self.feature_count = feature_count
        self.element_type = helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.input = self("Cast", "X", to=TensorProto.DOUBLE)

    def __call__(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node and return its output's name. An input that is no name becomes a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def build_model(self, name: str, output: str, target_shape: tuple[int, ...]) -> ModelProto:
        """Return the model whose ``prediction`` is the tensor named `output`."""
        element_type = self.element_type
        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Cast", [output], ["prediction"], to=element_type)],
            name,
            [helper.make_tensor_value_info("X", element_type, ["rows", self.feature_count])],
            [helper.make_tensor_value_info("prediction", element_type, ["rows", *target_shape])],
            self.constants,
        )
        return helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="fastelm",
            producer_version=fastelm.__version__,
        )

    def _add_constant(self, value: ArrayLike) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float64), name))
        return name
