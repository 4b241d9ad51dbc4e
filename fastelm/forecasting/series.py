"""Validation of a series and its exogenous columns."""

from typing import Any, NamedTuple

import numpy as np

from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.checks import check_finite, check_unmasked

MAX_MISSING_FRACTION = 0.2
ISO_DATE_PATTERN = r"\d{4}-(?:0[1-9]|1[0-2])-\d\d(?:[ T][\d:.]+)?"


class Series(NamedTuple):
    """Evenly spaced observations in time order."""

    values: Floats  # NaN where missing, but not at either end
    X: Floats  # one row for each value; no columns without exogenous data
    calendar: dict[str, Any] | None  # the fields of a Calendar


def get_date_index(y: Any) -> Any:
    """Return the dates of a pandas object as a DatetimeIndex or PeriodIndex; None without any."""
    index: Any = getattr(y, "index", None)
    if not hasattr(index, "inferred_type"):
        return None
    import pandas as pd

    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return index
    is_iso_text = index.inferred_type == "string" and index.str.fullmatch(ISO_DATE_PATTERN).all()
    is_dated = is_iso_text or index.inferred_type in ("date", "datetime", "datetime64")
    return pd.DatetimeIndex(index.tolist()) if is_dated else None


def convert_values(y: Any) -> Floats:
    """Convert one series to a float64 vector, in which only NaN may be non-finite."""
    check_unmasked("y", y)
    if np.asarray(y).dtype.kind in "Mc":
        raise ValueError(f"y must hold real numbers; got the dtype {np.asarray(y).dtype}")
    values = np.array(y, np.float64, ndmin=1)
    if values.size != len(values) or not values.size:
        raise ValueError(f"y must be one non-empty series; got shape {values.shape}")
    check_finite("y", np.where(np.isnan(values), 0.0, values))
    return values.reshape(-1)


def convert_exogenous(X: Any, row_count: int) -> Floats:
    """Convert exogenous data, or None, to a finite float64 matrix with `row_count` rows."""
    check_unmasked("X", X)
    matrix = np.empty((row_count, 0)) if X is None else np.array(X, np.float64, ndmin=1)
    if matrix.ndim > 2 or len(matrix) != row_count:
        raise ValueError(f"X must have {row_count} rows; got shape {matrix.shape}")
    matrix = matrix[:, np.newaxis] if matrix.ndim == 1 else matrix
    check_finite("X", matrix)
    return matrix


def read_series(y: Any, X: Any, min_length: int, row_numbers: Any = None) -> Series:
    """Validate `y` and `X`. Dated rows are sorted, and an absent date becomes a missing value.

    Errors name a row by its entry in `row_numbers`, or else by its index.
    """
    values, index, calendar = convert_values(y), get_date_index(y), None
    matrix = convert_exogenous(X, len(values))
    if len(values) < min_length:
        raise ValueError(
            f"The series is too short: it has {len(values)} rows, and this horizon and these lags "
            f"need at least {min_length}"
        )
    positions: Integers = np.arange(len(values))
    row_numbers = positions if row_numbers is None else row_numbers
    if index is not None:
        from fastelm.forecasting.calendar import infer_calendar  # needs pandas

        _check_same_dates(X, index)
        grid, positions = infer_calendar(index, row_numbers)
        calendar = grid._asdict()
    order, is_missing = positions.argsort(), np.isnan(values)
    for row in (order[0], order[-1]):
        if is_missing[row]:
            raise ValueError(
                f"y is NaN in row {row_numbers[row]}: its first and last values must be known"
            )
    if is_missing.mean() > MAX_MISSING_FRACTION:
        raise ValueError(
            f"More than {MAX_MISSING_FRACTION:.0%} of the series is missing, "
            f"first in row {row_numbers[is_missing.argmax()]}"
        )
    return Series(*_expand_rows(values, matrix, positions), calendar)


def read_update(y: Any, X: Any, calendar: Any) -> tuple[Floats, Floats]:
    """Validate the observations that follow a series with this `Calendar`, or with None."""
    values, index = convert_values(y), get_date_index(y)
    matrix = convert_exogenous(X, len(values))
    positions: Integers = np.arange(len(values))
    if calendar is not None and index is not None:
        _check_same_dates(X, index)
        positions = calendar.locate_dates(index)
    if np.isnan(values[last := positions.argmax()]):
        raise ValueError(f"y is NaN in row {last}: its last value must be known")
    return _expand_rows(values, matrix, positions)


def _check_same_dates(X: Any, index: Any) -> None:
    if (X_index := get_date_index(X)) is not None and not X_index.equals(index):
        raise ValueError("X and y must have the same dates, in the same order")


def _expand_rows(values: Floats, X: Floats, positions: Integers) -> tuple[Floats, Floats]:
    """Move each row to its position. An absent row has NaN, and the preceding row of `X`."""
    order, times = positions.argsort(), np.arange(positions.max() + 1)
    regular = np.full(len(times), np.nan)
    regular[positions] = values
    return regular, X[order[(positions[order].searchsorted(times, side="right") - 1).clip(0)]]
