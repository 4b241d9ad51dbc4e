"""The ELM kernels as public functions, which check their arguments. `@njit` code can call them."""

from typing import Any

import numpy as np
from numba import literally, types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from fastelm.kernels.elm.array_fitness import INVALID_FOLDS, compute_array_fitness
from fastelm.kernels.elm.fitness import METRICS
from fastelm.kernels.elm.layers import ACTIVATION_NAMES, build_layers
from fastelm.kernels.elm.predict import compute_hidden
from fastelm.kernels.elm.quantization import PRECISION_DTYPES
from fastelm.kernels.linalg.parallel_cholesky import solve_symmetric
from fastelm.kernels.runtime.arrays import convert_contiguous, copy_array
from fastelm.kernels.runtime.buffers import Floats, make_read_only
from fastelm.kernels.runtime.checks import (
    check_choice,
    check_finite,
    check_penalty,
    check_real_array,
    check_sample_weight,
    is_integer,
)
from fastelm.kernels.runtime.errors import raise_value_error
from fastelm.kernels.runtime.launch import COPY_FLOPS, run_launcher
from fastelm.kernels.runtime.launchers import register_dtype_function, register_launcher
from fastelm.kernels.staging.blocks import Scaling, convert_to_float64

PRECISIONS = tuple(PRECISION_DTYPES)


@register_launcher
def hidden(X: ArrayLike, W: ArrayLike, b: ArrayLike, activation: str = "sigmoid") -> Floats:
    """Compute the hidden layer's output, H = g(XW + b).

    For "rbf", H = exp(-γ‖x - μ‖²), where μ is a column of `W` and γ = exp(b) / n_features.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Input rows. They are not scaled.
    W : array-like of shape (n_features, n_hidden)
        Input weights.
    b : array-like of shape (n_hidden,)
        Biases.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        The function g.

    Returns
    -------
    ndarray of shape (n_samples, n_hidden)
        H, in float32 if `X` is float32, otherwise in float64.

    Examples
    --------
    >>> hidden([[1.0, 2.0]], [[1.0, -1.0], [1.0, 0.0]], [0.5, 0.5], "relu")
    array([[3.5, 0. ]])
    """
    check_choice("activation", activation, ACTIVATION_NAMES)
    inputs = check_real_array("X", X, (None, None))
    n, d = inputs.shape
    weights = check_real_array("W", W, (d, None))
    biases = check_real_array("b", b, (weights.shape[1],))
    check_finite("W", weights)
    check_finite("b", biases)
    stacked, H = np.empty((1, d + 1, len(biases))), np.empty((n, len(biases)), inputs.dtype)
    copy_array(weights, stacked[0, :d])
    copy_array(biases, stacked[0, d])
    identity = Scaling(np.zeros(d), np.full(d, 1.0))
    if not compute_hidden(inputs, identity, build_layers(stacked, activation), H):
        check_finite("X", inputs)
    return H


@register_launcher
def ridge_solve(gram: ArrayLike, rhs: ArrayLike, alpha: float) -> Floats:
    """Solve (gram + αI) β = rhs by Cholesky factorization, in float64.

    Parameters
    ----------
    gram : array-like of shape (m, m)
        A symmetric matrix. Only its lower triangle is used.
    rhs : array-like of shape (m,) or (m, n_targets)
        Right-hand sides.
    alpha : float
        Ridge penalty α, zero or above.

    Returns
    -------
    ndarray of the shape of `rhs`
        β, in float32 if `gram` and `rhs` both are, otherwise in float64.

    Raises
    ------
    numpy.linalg.LinAlgError
        If gram + αI is not positive definite.

    Examples
    --------
    >>> ridge_solve([[3.0, 2.0], [2.0, 4.0]], [8.0, 12.0], alpha=1.0)
    array([1., 2.])
    """
    check_penalty(alpha)
    m = len(check_real_array("gram", gram, (None, None)))
    G, R = check_real_array("gram", gram, (m, m)), check_real_array("rhs", rhs, (m,), (m, None))
    check_finite("gram", G)
    check_finite("rhs", R)
    columns = convert_to_columns(R)
    coef = np.empty(columns.T.shape)
    if not solve_symmetric(G, columns, float(alpha), coef):
        raise np.linalg.LinAlgError("gram + alpha·I is not positive definite; raise alpha")
    solution = np.empty(columns.shape, get_result_dtype(G.dtype, R.dtype))
    copy_array(coef.T, solution)
    return solution.reshape(R.shape)


@register_jitable
def convert_to_columns(array: Floats) -> Floats:
    """Return a vector or a matrix as a float64 matrix."""
    column_count = array.shape[-1] if array.ndim == 2 else 1
    return convert_contiguous(array, np.float64).reshape(len(array), column_count)


@register_dtype_function
def get_result_dtype(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(first, second)


def swarm_fitness(
    X: ArrayLike,
    y: ArrayLike,
    positions: ArrayLike,
    *,
    n_hidden: int,
    folds: ArrayLike,
    alpha: float,
    metric: str = "rmse",
    activation: str = "sigmoid",
    sample_weight: ArrayLike | None = None,
    precision: str | None = None,
) -> Floats:
    """Compute each particle's cross-validated error, with the output weights fitted by ridge.

    Nothing is scaled, and the intercept is not penalized.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Input rows.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Targets.
    positions : array-like of shape (n_particles, (n_features + 1) * n_hidden)
        One hidden layer in each row: W flattened in row-major order, then b.
    n_hidden : int
        Number of hidden nodes.
    folds : array-like of int, of shape (n_samples,)
        Each row's validation fold, or -1 for a row that is only trained on.
    alpha : float
        Ridge penalty, zero or above.
    metric : {"rmse", "mae"}, default="rmse"
        Validation error of one fold.
    activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        Activation of the hidden layer.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative row weights, for both training and validation.
    precision : {"int8", "int16", "float32", "float64"}, default=None
        Precision of the hidden layer in the Gram matrices; None is the dtype of X. The integer
        precisions round it, and the targets, to 63 or 2,047 levels on either side of zero, and
        give the same result with any instruction set. ReLU is unbounded, and uses float32 instead.

    Returns
    -------
    ndarray of shape (n_particles,)
        The mean error over the folds, in float64. It is infinite where a particle's fit fails.

    Examples
    --------
    The first particle's node is relu(x), and the second one's is constant.

    >>> X = np.arange(6.0).reshape(6, 1)
    >>> positions, folds = [[1.0, 0.0], [0.0, 1.0]], [0, 1, 0, 1, 0, 1]
    >>> settings = {"n_hidden": 1, "folds": folds, "alpha": 1e-9, "activation": "relu"}
    >>> swarm_fitness(X, 2 * X[:, 0], positions, **settings).round(2)
    array([0.  , 3.83])
    """
    settings = (n_hidden, alpha, metric, activation, parse_precision(precision))
    return check_and_score(X, y, positions, np.asarray(folds), sample_weight, *settings)


@overload(swarm_fitness, strict=False, prefer_literal=True)
def overload_swarm_fitness(*arguments: Any, **keywords: Any) -> Any:
    """Numba does not support keyword-only parameters."""

    def call(
        X: Any,
        y: Any,
        positions: Any,
        n_hidden: Any,
        folds: Any,
        alpha: Any,
        metric: Any = "rmse",
        activation: Any = "sigmoid",
        sample_weight: Any = None,
        precision: Any = None,
    ) -> Any:
        settings = (n_hidden, alpha, metric, activation, parse_precision(precision))
        return check_and_score(X, y, positions, np.asarray(folds), sample_weight, *settings)

    return call


def parse_precision(precision: str | None) -> np.dtype[Any] | None:
    if precision is None:
        return None
    check_choice("precision", precision, PRECISIONS)
    return np.dtype(precision)


@overload(parse_precision, strict=False, prefer_literal=True)
def overload_parse_precision(precision: Any) -> Any:
    """The precision selects the code to compile, so its value has to be known by then."""
    if isinstance(precision, (types.NoneType, types.Omitted)):
        return lambda precision: None
    if not isinstance(precision, types.StringLiteral):
        return lambda precision: literally(precision)
    if precision.literal_value not in PRECISIONS:
        return lambda precision: check_choice("precision", precision, PRECISIONS)
    dtype = np.dtype(precision.literal_value)
    return lambda precision: dtype


@register_dtype_function
def select_dtypes(precision: np.dtype[Any] | None, input_dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the dtype of the hidden layer, and the integer precision or None."""
    if precision is not None and precision.kind == "i":
        return np.dtype(np.float32), precision
    return input_dtype if precision is None else precision, None


@register_dtype_function
def is_integer_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu"


@register_launcher
def check_and_score(
    X: Any,
    y: Any,
    positions: Any,
    folds: Any,
    sample_weight: Any,
    n_hidden: int,
    alpha: float,
    metric: str,
    activation: str,
    precision: np.dtype[Any] | None,
) -> Floats:
    """Check the settings and shapes of `swarm_fitness`, and convert each array to one type."""
    check_choice("activation", activation, ACTIVATION_NAMES)
    check_choice("metric", metric, METRICS)
    check_penalty(alpha)
    if not is_integer(n_hidden) or n_hidden < 1:
        raise_value_error("n_hidden must be a positive integer; got {!r}", n_hidden)
    inputs = make_read_only(check_real_array("X", X, (None, None)))
    (n, d), L = inputs.shape, int(n_hidden)
    targets = check_real_array("y", y, (n,), (n, None))
    if inputs.size == 0 or targets.size == 0:
        template = "X and y must not be empty; their shapes are {} and {}"
        raise_value_error(template, inputs.shape, targets.shape)
    Y, weights = convert_to_float64(
        convert_to_columns(targets), check_sample_weight(sample_weight, n)
    )
    flat = check_real_array("positions", positions, (None, (d + 1) * L))
    if not (is_integer_dtype(folds.dtype) and folds.ndim == 1 and folds.size == n):
        raise_value_error(INVALID_FOLDS, n)
    labels = convert_contiguous(folds, np.int64).reshape(n)
    layers = convert_contiguous(flat, np.float64).reshape(len(flat), d + 1, L)
    settings = (activation, float(alpha), metric, *select_dtypes(precision, inputs.dtype))
    flops = n * (COPY_FLOPS * d + len(flat) * (L + 2.0 * d + 32) * (L + 2.0 * Y.shape[1]))
    flops += len(flat) * float(L) ** 3
    return run_launcher(
        compute_array_fitness, (inputs, Y, weights, labels, layers, *settings), flops
    )
