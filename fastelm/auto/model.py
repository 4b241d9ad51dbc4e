"""Prediction from AutoELM's fitted attributes, without scikit-learn."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastelm.auto.columns import Categories, Columns
from fastelm.auto.features import append_encodings, select_encoded_columns
from fastelm.auto.linear import LinearModel
from fastelm.elm.calibration import check_calibration
from fastelm.elm.intervals import Intervals, check_intervals, compute_intervals
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import split_into_blocks
from fastelm.kernels.training.adam import GROUP_WIDTH
from fastelm.kernels.training.table_network import (
    CLIP_LIMIT,
    Knots,
    TableNetwork,
    compute_positions,
    compute_table_outputs,
)
from fastelm.kernels.training.tables import TABLE_ACTIVATIONS


class AutoPredictor(NamedTuple):
    """A fitted AutoELM: ``output_scale·network + linear_model``."""

    categories: Categories
    encodings: list[Floats]
    knots: Knots
    network: TableNetwork
    output_scale: Floats
    linear_model: LinearModel
    intervals: Intervals | None

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> AutoPredictor:
        """Read an estimator's fitted attributes. `check_arrays` validates those from a file."""
        layer = (
            attributes[name] for name in ("tables_", "table_scales_", "biases_", "activations_")
        )
        linear = (attributes[name] for name in ("feature_center_", "centered_bounds_"))
        scale, intercept = attributes["output_scale_"], np.atleast_1d(attributes["intercept_"])
        return cls(
            attributes["categories_"],
            attributes["target_encodings_"],
            Knots(**attributes["knots_"]),
            TableNetwork._make([*layer, attributes["output_weights_"], np.zeros(len(scale))]),
            scale,
            LinearModel._make([*linear, attributes["linear_weights_"], intercept]),
            attributes.get("intervals_"),
        )

    def iterate_blocks(self, columns: Columns) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield each block's rows, table positions and (rows, targets) outputs."""
        encoded_columns = select_encoded_columns(self.categories) if self.encodings else []
        width = len(self.knots.counts) + len(self.output_scale)
        for rows in split_into_blocks(columns.row_count, width):
            values = columns.select_rows(rows).encode(self.categories, rows.start)
            values = append_encodings(values, encoded_columns, self.encodings)
            positions = compute_positions(values, self.knots)
            outputs = compute_table_outputs(positions, self.knots.starts, self.network)
            yield rows, positions, self.output_scale * outputs + self.linear_model.predict(values)

    def predict(self, X: Any) -> Floats:
        """Return the (rows, targets) outputs for an array, a CSR matrix or a narwhals frame."""
        result = np.empty((X.shape[0], len(self.output_scale)))
        for rows, _, outputs in self.iterate_blocks(Columns(X)):
            result[rows] = outputs
        return result

    def predict_interval(self, X: Any, coverage: float) -> Floats:
        """Return the (rows, targets, 2) bounds of a regression's prediction intervals."""
        assert self.intervals is not None
        result = np.empty((X.shape[0], len(self.output_scale), 2))
        for rows, positions, outputs in self.iterate_blocks(Columns(X)):
            result[rows] = compute_intervals(self.intervals, positions, outputs, coverage)
        return result

    def check_arrays(self) -> None:
        """Raise `ValueError` unless the kernels can index the arrays safely."""
        knots, network, linear = self.knots, self.network, self.linear_model
        sizes = [len(self.categories[j] or ()) for j in select_encoded_columns(self.categories)]
        if [len(means) - 1 for means in self.encodings] != sizes:
            raise ValueError("target_encodings_ does not match categories_")
        d = len(self.categories) + sum(means.shape[1] for means in self.encodings)
        t, group_count, row_count = len(self.output_scale), len(network.tables), len(knots.values)
        expected = {
            "knots_['starts']": (knots.starts, np.int64, (d + 1,)),
            "knots_['counts']": (knots.counts, np.int64, (d,)),
            "knots_['centers']": (knots.centers, np.float64, (d,)),
            "knots_['scales']": (np.minimum(knots.scales, 1.0), np.float64, (d,)),
            "knots_['values']": (knots.values, np.float64, (row_count,)),
            "tables_": (network.tables, np.int32, (group_count, row_count, GROUP_WIDTH)),
            "table_scales_": (network.table_scales, np.float32, (group_count, GROUP_WIDTH)),
            "biases_": (network.biases, np.float32, (group_count, GROUP_WIDTH)),
            "activations_": (network.activations, np.int64, (group_count,)),
            "output_weights_": (network.output_weights, np.float32, (group_count, t, GROUP_WIDTH)),
            "output_scale_": (self.output_scale, np.float64, (t,)),
            "feature_center_": (linear.center, np.float64, (d,)),
            "centered_bounds_": (linear.bounds.clip(-1, 1), np.float64, (2, d)),
            "linear_weights_": (linear.weights, np.float64, (t, d)),
            "intercept_": (linear.intercept, np.float64, (t,)),
        }
        for name, (array, dtype, shape) in expected.items():
            is_valid = array.dtype == dtype and array.shape == shape and np.isfinite(array).all()
            if not is_valid or (array.ndim > 1 and not array.flags.c_contiguous):
                raise ValueError(f"{name} must be finite {dtype.__name__} with shape {shape}")
        if not np.isin(network.activations, range(len(TABLE_ACTIVATIONS))).all():
            raise ValueError(f"activations_ must hold indices of {TABLE_ACTIVATIONS}")
        check_knots(knots)


def check_auto_attributes(attributes: Mapping[str, Any]) -> None:
    """Raise `ValueError` if the fitted attributes of a saved AutoELM are inconsistent."""
    predictor = AutoPredictor.from_attributes(attributes)
    predictor.check_arrays()
    output_count = len(predictor.output_scale)
    if len(predictor.categories) != attributes["n_features_in_"]:
        raise ValueError("categories_ must have one entry for each feature")
    if "classes_" not in attributes:
        check_intervals(attributes["intervals_"], len(predictor.knots.counts), output_count)
        return
    check_calibration(attributes["calibration_"])
    if attributes["classes_"].shape != (max(output_count, 2),):
        raise ValueError(f"classes_ must hold {max(output_count, 2)} labels")


def check_knots(knots: Knots) -> None:
    starts, counts, _, scales, values = knots
    is_valid = starts[0] == 0 and starts[-1] == len(values) and (scales > 0).all()
    sizes = np.diff(starts)
    is_valid = is_valid and ((sizes > 0) & ((counts == 0) | (counts == sizes - 1))).all()
    for start, count in zip(starts[:-1][counts > 0], counts[counts > 0], strict=True):
        feature = values[start : start + count]
        is_valid = is_valid and feature[0] == -CLIP_LIMIT and feature[-1] == CLIP_LIMIT
        is_valid = is_valid and (np.diff(feature) > 0).all()
    if not is_valid:
        raise ValueError("knots_ must hold increasing knots that lie within each feature's table")
