"""Random initialization of a hidden layer."""

import numpy as np

from fastelm.kernels.runtime.buffers import Floats

LAYER_STREAM, SWARM_STREAM, MINIBATCH_STREAM = range(3)  # a seed's independent random streams


def draw_random_weights(seed: int, feature_count: int, n_hidden: int, member: int = 0) -> Floats:
    """Draw [W; b] from U(-1, 1), node by node, so that a narrower layer is a prefix of a wider."""
    rng = np.random.default_rng([seed, LAYER_STREAM, member])
    return np.ascontiguousarray(rng.uniform(-1, 1, (n_hidden, feature_count + 1)).T)
