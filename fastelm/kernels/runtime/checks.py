"""Argument checks for the public kernels, in Python and in compiled code. Tasks check nothing."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from fastelm.kernels.runtime.arrays import convert_contiguous, is_finite, is_within
from fastelm.kernels.runtime.buffers import Floats, convert_to_float
from fastelm.kernels.runtime.errors import raise_value_error, register_raiser

type Shape = tuple[int | None, ...]
REAL_TYPES = (types.Boolean, types.Integer, types.Float)


def is_real(value: object) -> bool:
    return isinstance(value, Real)


def is_integer(value: object) -> bool:
    return isinstance(value, Integral)


@overload(is_real, strict=False)
def overload_is_real(value: Any) -> Any:
    result = isinstance(value, REAL_TYPES)
    return lambda value: result


@overload(is_integer, strict=False)
def overload_is_integer(value: Any) -> Any:
    result = isinstance(value, (types.Boolean, types.Integer))
    return lambda value: result


def check_real_array(name: str, values: ArrayLike, *shapes: Shape) -> Floats:
    """Return `values` as floats if it has one of `shapes`, where None matches any length."""
    check_unmasked(name, values)
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        for shape in shapes:
            if array.ndim == len(shape) and all(map(has_size, array.shape, shape, strict=True)):
                return convert_to_float(array)
    raise_invalid_array(name, array, shapes)


@overload(check_real_array, strict=False)
def overload_check_real_array(name: Any, values: Any, *shapes: Any) -> Any:
    """The dtype and the number of dimensions, 1 or 2, are known at compile time."""
    if not isinstance(values, types.Array):
        return lambda name, values, *shapes: check_real_array(name, np.asarray(values), *shapes)
    dimension_counts = [len(shape) for shape in shapes]
    is_valid = isinstance(values.dtype, REAL_TYPES) and values.ndim in dimension_counts
    index = dimension_counts.index(values.ndim) if is_valid else 0
    empty_shape = (0,) * dimension_counts[0]

    def check(name: Any, values: Any, *shapes: Any) -> Any:
        actual, expected = values.shape, shapes[index]
        if not (has_size(actual[0], expected[0]) and has_size(actual[-1], expected[-1])):
            raise_invalid_array(name, values, shapes)
        return convert_to_float(values)

    def reject(name: Any, values: Any, *shapes: Any) -> Any:
        raise_invalid_array(name, values, shapes)
        return np.empty(empty_shape)  # type inference continues past the error

    return check if is_valid else reject


@register_jitable
def has_size(size: int, expected: int | None) -> bool:
    return expected is None or size == expected


@register_raiser
def raise_invalid_array(name: str, array: Floats, shapes: tuple[Shape, ...]) -> NoReturn:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    expected = " or ".join(str(shape).replace("None", "any") for shape in shapes)
    raise ValueError(f"{name} has shape {array.shape}, but must have shape {expected}")


@register_jitable
def check_finite(name: str, array: Floats, first_row: int = 0) -> None:
    if not is_finite(array):
        raise_non_finite(name, array, first_row)


@register_raiser
def raise_non_finite(name: str, array: Floats, first_row: int) -> NoReturn:
    index = np.unravel_index(np.isfinite(array).argmin(), array.shape)
    value = "NaN" if np.isnan(array[index]) else "infinity"
    column = f", column {index[1]}" if array.size > len(array) else ""
    raise ValueError(f"{name} contains {value} (row {first_row + index[0]}{column})")


@register_jitable
def is_input_finite(X: Floats, norms: Floats) -> bool:
    """Test `X` through the squared row `norms` from a kernel; scan it only if they overflow."""
    return is_finite(norms) or is_finite(X)


def check_unmasked(name: str, values: object) -> None:
    """Reject masked values, since a conversion would discard the mask."""
    if (
        type(values) is not np.ndarray
        and isinstance(values, np.ma.MaskedArray)
        and np.ma.is_masked(values)
    ):
        raise ValueError(f"{name} has masked values: fill them, or drop their rows")


@register_jitable
def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise_invalid_choice(name, value, choices)


@register_jitable
def get_choice_index(value: str, choices: tuple[str, ...]) -> int:
    """Numba can search a constant tuple of strings only once it is an argument."""
    return choices.index(value)


@register_raiser
def raise_invalid_choice(name: str, value: object, choices: Collection[str]) -> NoReturn:
    raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


@register_jitable
def check_penalty(alpha: Any) -> None:
    if not is_real(alpha) or not 0 <= alpha < math.inf:
        raise_value_error("alpha must be a finite number, zero or above; got {!r}", alpha)


def check_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Floats | None:
    if sample_weight is None:
        return None
    check_unmasked("sample_weight", sample_weight)
    weights = np.asarray(sample_weight, np.float64)
    weights = check_real_array("sample_weight", weights, (row_count,), ())
    return check_weight_values(np.broadcast_to(weights, row_count))


@overload(check_sample_weight, strict=False)
def overload_check_sample_weight(sample_weight: Any, row_count: Any) -> Any:
    def check_array(sample_weight: Any, row_count: Any) -> Any:
        weights = check_real_array("sample_weight", sample_weight, (row_count,), ())
        return check_weight_values(convert_contiguous(weights, np.float64))

    if sample_weight == types.none:
        return lambda sample_weight, row_count: None
    if isinstance(sample_weight, REAL_TYPES):
        return lambda weight, row_count: check_weight_values(np.full(row_count, float(weight)))
    return check_array


@register_jitable
def check_weight_values(weights: Floats) -> Floats:
    check_finite("sample_weight", weights)
    if not is_within(weights, 0.0, math.inf):
        raise ValueError("sample_weight contains a negative weight")
    return weights
