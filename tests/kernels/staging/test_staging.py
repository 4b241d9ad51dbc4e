import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastelm import reference
from fastelm.kernels.staging.blocks import Scaling, stage_block
from fastelm.kernels.staging.moments import compute_moments
from tests.kernels.edges import DTYPES, around, depths, generators, heights
from tests.kernels.problems import draw_problem


@given(heights, depths, around(1), st.booleans(), st.sampled_from(DTYPES), generators)
def test_staged_block_matches_reference(n, d, t, is_weighted, dtype, rng):
    X, y, weights, _ = draw_problem(rng, n, d, 1, t)
    labels = rng.choice([0, 1, 3], n)  # segments 2 and 4 are empty
    scaling = Scaling(rng.normal(size=d + t), rng.uniform(0.5, 2, d + t))
    scaling.scale[0] = np.inf  # a constant feature
    block = stage_block(X, y, weights if is_weighted else None, labels, 5, scaling, dtype)
    weights = weights if is_weighted else np.ones(n)
    inputs, targets, bounds = reference.staging.stage_block(X, y, weights, labels, 5, *scaling)
    assert block.inputs.dtype == block.targets.dtype == dtype
    assert_allclose(block.inputs, inputs, rtol=10 * np.finfo(dtype).eps)
    assert_allclose(block.targets, targets, rtol=10 * np.finfo(dtype).eps)
    assert_array_equal(block.bounds, bounds)


@given(around(1, 300, 9000), depths, generators)
def test_pooled_moments_match_reference_with_large_offset(n, d, rng):
    X, y, weights, _ = draw_problem(rng, n + 5, d, 1, 1)
    X, weights[0] = X + 1e6, 0
    first, second = (
        compute_moments(X[rows], y[rows], weights[rows]) for rows in (slice(n), slice(n, None))
    )
    moments = first + second
    mean, variance = reference.staging.compute_moments(np.hstack([X, y]), weights)
    assert_allclose(moments.mean, mean, atol=1e-12, rtol=1e-12)
    assert_allclose(moments.squares / moments.weight, variance, rtol=1e-8)
