"""Validation of estimator input. Finiteness is checked later, as the rows are read."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fastelm.data.source import LocalSource, RowSelection, Source, check_lengths, convert_to_dense
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.runtime.checks import check_finite, check_sample_weight, check_unmasked
from fastelm.kernels.staging.blocks import split_into_blocks

Fill = Callable[[Floats, Floats], bool]  # (rows of X, output buffer) -> whether the rows are finite


def is_dask(data: Any) -> bool:
    """Return whether `data` is a Dask array, DataFrame or Series.

    `__dask_graph__` does not tell: an xarray DataArray defines it too.
    """
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


def reject_dask(model: Any, *data: Any) -> None:
    if any(map(is_dask, data)):
        raise TypeError(
            f"{type(model).__name__} doesn't take Dask collections here. "
            "If the rows fit in memory, pass the result of .compute()."
        )


def read_features(model: Any, X: Any, reset: bool, sparse: bool = True) -> Any:
    """Return X as an array or a CSR matrix of any real dtype, without a copy."""
    if is_float_array(X, 2) and "feature_names_in_" not in vars(model):
        if reset:
            model.n_features_in_ = X.shape[1]
        if model.n_features_in_ == X.shape[1]:
            return X  # scikit-learn's checks take longer than a small job
    reject_dask(model, X)
    check_unmasked("X", X)
    dtypes = dict(X.dtypes.items()) if hasattr(X, "iloc") and X.ndim == 2 and X.size else {}
    if dtypes and all(isinstance(k, np.dtype) and k.kind in "iuf" for k in set(dtypes.values())):
        return validate_data(model, X, reset=reset, skip_check_array=True).to_numpy()
    formats = "csr" if sparse else False
    try:
        X = validate_data(model, X, reset=reset, accept_sparse=formats, ensure_all_finite=False)
        if X.dtype.kind not in "biuf":
            raise TypeError(f"X must hold real numbers, not {X.dtype}")
    except (TypeError, ValueError) as error:
        if text_columns := [name for name, dtype in dtypes.items() if dtype.kind not in "biuf"]:
            error.add_note(
                f"These columns don't hold numbers; encode or drop them: {text_columns[:10]}"
            )
        raise
    return X


def is_float_array(data: Any, ndim: int) -> bool:
    return (
        type(data) is np.ndarray and data.dtype.kind == "f" and data.ndim == ndim and data.size > 0
    )


def read_targets(model: Any, y: Any) -> Floats:
    """Return y as an array of one or two dimensions."""
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None"
        )
    if is_float_array(y, 1) or is_float_array(y, 2):
        return y
    reject_dask(model, y)
    check_unmasked("y", y)
    y = check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")
    if y.dtype.kind not in "biuf":
        raise TypeError(f"y must hold real numbers, not {y.dtype}")
    return y


def build_local_source(X: Any, y: Floats, sample_weight: Any) -> LocalSource:
    check_lengths(X.shape[0], "y", len(y))
    return LocalSource(
        [RowSelection(X, y.reshape(len(y), -1), check_sample_weight(sample_weight, len(y)))]
    )


def check_dask_columns(model: Any, X: Any, feature_count: int, reset: bool) -> None:
    columns = X._meta if hasattr(X, "columns") else np.empty((0, feature_count))
    validate_data(model, columns, reset=reset, skip_check_array=True)


def read_rows(model: Any, X: Any, y: Any, sample_weight: Any, reset: bool) -> Source:
    """Return a regressor's rows as a source, in this process or on a cluster."""
    if not is_dask(X) or y is None:
        return build_local_source(
            read_features(model, X, reset), read_targets(model, y), sample_weight
        )
    from fastelm.data.dask_input import build_dask_source

    source = build_dask_source(X, y, sample_weight, model.n_jobs)
    check_dask_columns(model, X, source.feature_count, reset)
    return source


def predict_lazily(model: Any, X: Any) -> Any:
    from fastelm.data.dask_input import map_predictions

    check_is_fitted(model)
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {X.ndim}")
    check_dask_columns(model, X, X.shape[1], reset=False)
    # A copy, which a later fit can't change. Dask runs a partition on each thread already.
    snapshot = copy(model).set_params(n_jobs=1)
    return map_predictions(snapshot.predict, X, np.shape(model.intercept_))


def read_new_rows(model: Any, X: Any, sparse: bool = True) -> Any:
    if not model.__sklearn_is_fitted__():
        check_is_fitted(model)
    return read_features(model, X, reset=False, sparse=sparse)


def map_rows(X: Any, output_count: int, fill: Fill, feature_bounds: Floats | None = None) -> Floats:
    """Return an (n, output_count) array that `fill` writes, one block of clipped rows at a time."""
    out = np.empty((X.shape[0], output_count))
    for rows in split_into_blocks(*X.shape):
        block = convert_to_dense(X[rows])
        if feature_bounds is not None:
            check_finite("X", block, rows.start)
            block = block.clip(*feature_bounds)
        if not fill(block, out[rows]):
            check_finite("X", block, rows.start)
    return out
