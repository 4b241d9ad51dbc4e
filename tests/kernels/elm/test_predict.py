import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose

from fastelm import reference
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_outputs
from fastelm.kernels.staging.blocks import Scaling
from tests.kernels.edges import activations, around, depths, generators, heights, widths


@given(heights, depths, widths, around(2), activations, generators)
def test_linear_term_is_added_on_scaled_inputs(n, d, width, t, activation, rng):
    X, weights = rng.normal(5, 3, (n, d)), rng.uniform(-1, 1, (1, d + 1, width))
    coef, linear_weights = rng.normal(size=(t, width)), rng.normal(size=(t, d))
    scaling, out = Scaling(np.full(d, 5.0), np.full(d, 3.0)), np.empty((n, t))
    layer = Layers(weights, activation)
    assert compute_outputs(X, scaling, layer, coef, np.ones(t), out, linear_weights)
    Z = (X - 5) / 3
    H = reference.hidden(Z, weights[0, :-1], weights[0, -1], activation)
    assert_allclose(out, H @ coef.T + Z @ linear_weights.T + 1, atol=1e-12)
