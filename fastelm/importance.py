"""Permutation importance of features, or of groups of columns."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

type Importances = dict[str, dict[str, float]]

MIN_ROW_COUNT, MAX_ROW_COUNT = 100, 5000
# Each feature requires a prediction on all columns, so wide data uses fewer rows and repeats.
MAX_PREDICTED_CELLS = 200_000_000
REPEAT_COUNT, MAX_REPEATED_FEATURES = 5, 25


def compute_permutation_importances(
    model: Any, X: Any, y: ArrayLike, features: Mapping[str, slice] | None, seed: int
) -> Importances:
    """Return the increase in error when each group of columns is shuffled.

    The error is the RMSE of a regressor, or the error rate of a classifier. The result maps each
    name in `features` (by default each column) to its "mean" and "std" over the permutations.
    """
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    row_count, column_count = np.shape(X)
    if features is None:
        names = frame.columns if is_frame else [f"x{index + 1}" for index in range(column_count)]
        features = {str(name): slice(index, index + 1) for index, name in enumerate(names)}
    max_rows = MAX_PREDICTED_CELLS // (column_count * len(features))
    stride = -(-row_count // min(max(max_rows, MIN_ROW_COUNT), MAX_ROW_COUNT))
    inputs: Any = frame[::stride] if is_frame else np.asarray(X)[::stride].copy()
    actual = np.asarray(y)[::stride]

    def compute_error(columns: slice, order: np.ndarray) -> float:
        if is_frame:
            shuffled = nw.maybe_reset_index(inputs[order.tolist(), columns]).iter_columns()
            predicted = model.predict(
                nw.maybe_reset_index(inputs).with_columns(*shuffled).to_native()
            )
        else:
            original = inputs[:, columns].copy()
            inputs[:, columns] = original[order]
            predicted = model.predict(inputs)
            inputs[:, columns] = original
        predicted = predicted.reshape(actual.shape)
        if hasattr(model, "classes_"):
            return float(np.mean(predicted != actual))
        return float(np.sqrt(np.mean((predicted - actual) ** 2)))

    rng, importances = np.random.default_rng(seed), {}
    baseline_error = compute_error(slice(0, 1), np.arange(len(actual)))
    repeat_count = REPEAT_COUNT if len(features) <= MAX_REPEATED_FEATURES else 1
    for name, columns in features.items():
        errors = [compute_error(columns, rng.permutation(len(actual))) for _ in range(repeat_count)]
        increases = np.array(errors) - baseline_error
        importances[name] = {"mean": float(increases.mean()), "std": float(increases.std())}
    return importances
