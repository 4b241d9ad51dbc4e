"""AutoELM in ONNX. Each table lookup is a product with a basis, which needs no integer tensors."""

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from fastelm.auto.columns import Category
from fastelm.auto.features import select_encoded_columns
from fastelm.auto.model import AutoPredictor
from fastelm.export.onnx_builder import GraphBuilder
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.training.adam import GROUP_WIDTH, merge_groups
from fastelm.kernels.training.table_network import (
    CLIP_LIMIT,
    FRACTION_BITS,
    MAX_DEVIATION,
    dequantize_tables,
)
from fastelm.kernels.training.tables import TABLE_ACTIVATIONS


def add_column(op: GraphBuilder, matrix: str, index: int) -> str:
    return op("Gather", matrix, op("Cast", [index], to=TensorProto.INT64), axis=1)


def add_category_lookup(
    op: GraphBuilder, x: str, categories: list[Category], table: np.ndarray
) -> str:
    """Look up `x` in `table`, whose last row is for all values without a row of their own."""
    has_text = any(isinstance(category, str) for category in categories)
    labels = np.arange(len(categories)) if has_text else np.array(categories)
    labels = np.append(labels[: len(table) - 1], np.nan)  # NaN equals nothing
    indicators = op("Cast", op("Equal", x, labels), to=TensorProto.DOUBLE)
    return op("Add", op("MatMul", indicators, table - table[-1]), table[-1])


def add_numeric_lookup(
    op: GraphBuilder, x: str, center: float, scale: float, knots: np.ndarray, table: np.ndarray
) -> str:
    """Interpolate `table` at `x`. Its last row is for NaN."""
    u = op("Max", op("Min", op("Div", op("Sub", x, center), scale), MAX_DEVIATION), -MAX_DEVIATION)
    z = op("Div", u, op("Sqrt", op("Add", op("Mul", op("Mul", u, u), CLIP_LIMIT**-2), 1.0)))
    ramps = op("Max", op("Min", op("Div", op("Sub", z, knots[:-1]), np.diff(knots)), 1.0), 0.0)
    ramps = op("Div", op("Floor", op("Mul", ramps, 2**FRACTION_BITS)), 2**FRACTION_BITS)
    interpolated = op("Add", op("MatMul", ramps, np.diff(table[:-1], axis=0)), table[0])
    return op("Where", op("IsNaN", x), table[-1], interpolated)


def add_auto_elm(op: GraphBuilder, predictor: AutoPredictor, is_flat: bool) -> str:
    """Add the nodes that compute the prediction, and return its name."""
    categories, encodings, knots, network, output_scale, linear, _ = predictor
    encoded = [
        add_category_lookup(op, add_column(op, op.input, j), categories[j] or [], means)
        for j, means in zip(select_encoded_columns(categories), encodings, strict=True)
    ]
    values = op("Concat", op.input, *encoded, axis=1)
    tables, terms = merge_groups(dequantize_tables(network)), []
    for j, count in enumerate(knots.counts):
        x, rows = add_column(op, values, j), slice(*knots.starts[j : j + 2])
        if count:
            feature = knots.centers[j], knots.scales[j], knots.values[rows][:count]
            terms.append(add_numeric_lookup(op, x, *feature, tables[rows]))
        else:
            terms.append(add_category_lookup(op, x, categories[j] or [], tables[rows]))
    Z = op("Sum", *terms, network.biases.ravel())

    target = 0 if is_flat else slice(None)
    centered = op("Max", op("Sub", values, linear.center), linear.bounds[0])
    centered = op("Where", op("IsNaN", values), 0.0, op("Min", centered, linear.bounds[1]))
    outputs: list[ArrayLike] = [
        op("MatMul", centered, linear.weights[target].T),
        linear.intercept[target],
    ]
    weights = output_scale[:, np.newaxis] * merge_groups(network.output_weights)
    for index in np.unique(network.activations):
        H = op(ACTIVATIONS[TABLE_ACTIVATIONS[index]].onnx_operator, Z)
        is_active = np.repeat(network.activations == index, GROUP_WIDTH)
        outputs.append(op("MatMul", H, (weights * is_active)[target].T))
    return op("Sum", *outputs)
