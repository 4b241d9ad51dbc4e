"""Reference activation functions and their derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastelm.reference.linalg import Array


class Activation(NamedTuple):
    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


ACTIVATIONS = {
    "sigmoid": Activation(expit, lambda z: expit(z) * expit(-z)),
    "tanh": Activation(np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "relu": Activation(lambda z: np.maximum(z, 0.0), lambda z: z > 0),
    "sine": Activation(np.sin, np.cos),
    "rbf": Activation(np.exp, np.exp),
}
