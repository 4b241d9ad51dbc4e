"""The FCR kernels against their NumPy references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fastelm import kernels, reference
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.fcr.cascade import update_components
from fastelm.kernels.fcr.gram import compute_fuzzy_grams
from fastelm.kernels.fcr.mixture import compute_linear_outputs, compute_mixture_error
from fastelm.kernels.fcr.refit import refit_models
from fastelm.kernels.staging.blocks import Scaling
from fastelm.kernels.staging.row_tiles import RawRows

SHAPES = [(1, 1, 1), (7, 1, 2), (129, 6, 3), (5000, 10, 3), (300, 37, 20), (900, 130, 2)]
each_shape = pytest.mark.parametrize(("n", "d", "c"), SHAPES)


def make_problem(n, d, c, convert=np.asarray):
    """Return raw rows, their standardized [y, 1, x], their weights, and random coefficients."""
    rng = np.random.default_rng(n)
    X, y, weights = convert(rng.normal(3, 2, (n, d))), rng.normal(size=(n, 1)), rng.random(n)
    scaling = Scaling(rng.normal(3, 1, d + 1), rng.uniform(1, 3, d + 1))
    scaled = (np.hstack([X, y]) - scaling.mean) / scaling.scale
    A = np.column_stack([scaled[:, -1], np.ones(n), scaled[:, :-1]])
    coefficients = np.column_stack([-np.ones(c), rng.normal(size=(c, d + 1))])
    return RawRows.from_arrays(X, y, weights, scaling), A, weights, coefficients


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    arrays(
        np.float64,
        array_shapes(min_dims=2, max_dims=2, max_side=11),
        elements=st.just(0.0) | st.floats(1e-140, 1e140),
    ),
    st.sampled_from([1.0001, 1.3, 2, 3.7, 10, 1e4]),
)
def test_memberships_match_reference_and_sum_to_one(errors, m):
    actual = kernels.memberships(errors, m)
    np.testing.assert_allclose(actual, reference.memberships(errors, m), rtol=1e-9, atol=1e-250)
    np.testing.assert_allclose(actual.sum(axis=1), 1.0, rtol=1e-14)


def test_memberships_follow_the_published_formula():
    errors = np.random.default_rng(0).random((40_001, 4))
    expected = 1 / ((errors[:, :, None] / errors[:, None, :]) ** (1 / 1.5)).sum(axis=2)
    np.testing.assert_allclose(kernels.memberships(errors, 2.5), expected, rtol=1e-13)


def test_zero_errors_get_equal_memberships():
    assert kernels.memberships([[0, 5, 0]], 3).tolist() == [[0.5, 0.0, 0.5]]
    assert kernels.memberships(np.empty((0, 3)), 2).shape == (0, 3)


@pytest.mark.parametrize(
    ("errors", "m", "message"),
    [
        ([[1.0, 2.0]], 1, "m must be"),
        ([[1.0, 2.0]], np.nan, "m must be"),
        ([[1.0, np.nan]], 2, "NaN"),
        ([[1.0, np.inf]], 2, "infinity"),
        ([[1.0, -1.0]], 2, "negative"),
        ([1.0, 2.0], 2, "shape"),
        (np.empty((3, 0)), 2, "at least one model"),
    ],
)
def test_memberships_reject_invalid_arguments(errors, m, message):
    with pytest.raises(ValueError, match=message):
        kernels.memberships(errors, m)


@each_shape
@pytest.mark.parametrize(("m", "robust"), [(2.0, None), (1.4, "noise"), (3.0, "weights")])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float32])
def test_grams_and_objective_match_reference(n, d, c, m, robust, convert):
    rows, A, weights, coefficients = make_problem(n, d, c, convert)
    starts, levels = (
        np.stack([coefficients, coefficients * np.r_[1, np.full(d + 1, 0.5)]]),
        np.array([0.7, 2.0]),
    )
    grams, losses = compute_fuzzy_grams([rows], n, starts, m, robust, levels)
    for k in range(2):
        expected, loss = reference.fcr.compute_fuzzy_grams(
            A, weights, starts[k], m, robust, levels[k]
        )
        np.testing.assert_allclose(np.tril(grams[k, :, :, : d + 2]), np.tril(expected), atol=1e-10)
        assert losses[k] == pytest.approx(loss, rel=1e-12)


@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_refit_matches_reference(alpha):
    rows, _, _, coefficients = make_problem(500, 11, 3)
    (grams,), _ = compute_fuzzy_grams([rows], 500, coefficients[np.newaxis], 2.0, None, np.zeros(1))
    lower = np.tril(grams[:, :, :13])
    expected = reference.fcr.refit_models(lower + np.tril(lower, -1).swapaxes(1, 2), alpha)
    np.testing.assert_allclose(
        refit_models(grams[np.newaxis], coefficients, alpha), expected, atol=1e-8
    )


def test_model_without_rows_is_unchanged():
    coefficients = np.array([[-1.0, 4.0, 5.0]])
    assert np.array_equal(refit_models(np.zeros((1, 1, 3, 8)), coefficients, 0.0), coefficients)


@each_shape
def test_linear_and_gated_outputs_match_reference(n, d, c):
    rows, _, _, coefficients = make_problem(n, d, 2 * c)
    A = np.column_stack([np.zeros(n), np.ones(n), rows.X])
    outputs, mixed = np.empty((n, 2 * c)), np.empty((n, 1))
    assert compute_linear_outputs(rows.X, coefficients, outputs)
    assert compute_linear_outputs(rows.X, coefficients, mixed)
    np.testing.assert_allclose(
        outputs, reference.fcr.compute_linear_outputs(rows.X, coefficients), atol=1e-11
    )
    np.testing.assert_allclose(
        mixed[:, 0],
        reference.fcr.compute_gated_output(A, coefficients[:c], coefficients[c:]),
        atol=1e-10,
    )


@each_shape
def test_mixture_error_and_gradient_match_reference(n, d, c):
    rows, A, weights, mixture = make_problem(n, d, 2 * c)
    error, gradient = compute_mixture_error(rows, mixture)
    expected_error, expected_gradient = reference.fcr.compute_mixture_error(A, weights, mixture)
    assert error == pytest.approx(expected_error, rel=1e-12)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-9, atol=1e-9)


def test_reference_mixture_gradient_matches_finite_differences():
    _, A, weights, mixture = make_problem(129, 6, 6)
    step = 1e-6 * np.random.default_rng(1).normal(size=mixture.shape)
    upper, lower = (
        weights @ reference.fcr.compute_gated_output(A, *np.split(point, 2)) ** 2
        for point in (mixture + step, mixture - step)
    )
    _, gradient = reference.fcr.compute_mixture_error(A, weights, mixture)
    assert (gradient * step).sum() == pytest.approx((upper - lower) / 4, rel=1e-6)


@each_shape
@pytest.mark.parametrize("is_first_layer", [False, True])
def test_component_update_matches_reference(n, d, c, is_first_layer):
    rng, previous_count = np.random.default_rng(0), 0 if is_first_layer else c
    X, layer, Z = rng.normal(3, 2, (n, d)), rng.normal(size=(d + 1, 29)), rng.normal(size=(n, c))
    projection = rng.normal(size=(previous_count + 30, c))
    expected = reference.fcr.update_components(
        (X - 3) / 2, layer, "tanh", projection, Z[:, :previous_count]
    )
    scaling = Scaling(np.full(d, 3.0), np.full(d, 2.0))
    update_components(X, scaling, Layers(layer[np.newaxis], "tanh"), projection, Z)
    np.testing.assert_allclose(Z, expected, atol=1e-11)
