"""Kernel functions on standardized rows with d features, and the expansion Σⱼ βⱼ·k(z, cⱼ) + b.

    "rbf"         exp(-γ‖z - c‖²)
    "polynomial"  (γ·z·c + 1)^degree
    "linear"      z·c + d

The constant in the linear kernel changes no fit on centered rows. Without it, leave-one-out
validation would recover each row exactly as minus the sum of the others.
"""

import math
from typing import NamedTuple

import numpy as np

from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.elm.predict import compute_hidden, compute_outputs
from fastelm.kernels.runtime.blas import limit_blas_threads
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Scaling, split_into_blocks

KERNEL_NAMES = ("rbf", "polynomial", "linear")


class Kernel(NamedTuple):
    name: str
    gamma: float
    degree: int

    def build_layer(self, centers: Floats) -> Layers:
        """Return the RBF kernel at `centers` as a hidden layer, whose γ is exp(bias) / d."""
        biases = np.full(len(centers), math.log(self.gamma * centers.shape[1]))
        return Layers(np.vstack([centers.T, biases])[np.newaxis], "rbf")

    def compute_matrix(self, Z: Floats, centers: Floats) -> Floats:
        """Return k(z, c) for each row z of `Z` and each row c of `centers`."""
        d = Z.shape[1]
        if self.name == "rbf":
            K = np.empty((len(Z), len(centers)))
            compute_hidden(Z, Scaling(np.zeros(d), np.ones(d)), self.build_layer(centers), K)
            return K
        with limit_blas_threads():
            return self.transform_products(Z @ centers.T, d)

    @np.errstate(over="ignore")
    def transform_products(self, products: Floats, feature_count: int) -> Floats:
        """Return the linear or polynomial kernel from the inner products z·c."""
        if self.name == "linear":
            return products + feature_count
        base = self.gamma * products + 1.0
        power = base.copy()
        for _ in range(self.degree - 1):  # np.power is many times slower on negative numbers
            power *= base
        return power

    def estimate_diagonal(self, feature_count: int) -> float:
        """Return k(z, z) for a typical row, whose squared norm is `feature_count`."""
        if self.name == "rbf":
            return 1.0
        return self.transform_products(np.full(1, float(feature_count)), feature_count).item()


class KernelExpansion(NamedTuple):
    """A fitted model. `output_weights` has one row for each target and a column for each center."""

    kernel: Kernel
    centers: Floats
    output_weights: Floats
    intercept: Floats

    def fill_outputs(self, scaling: Scaling, X: Floats, out: Floats) -> bool:
        """Write the outputs for the unscaled rows X to `out`. Return whether X is finite."""
        kernel, centers, output_weights, intercept = self
        if kernel.name == "rbf":
            layer = kernel.build_layer(centers)
            return compute_outputs(X, scaling, layer, output_weights, intercept, out)
        if not np.isfinite(X).all():
            return False
        for rows in split_into_blocks(len(X), len(centers)):
            K = kernel.compute_matrix((X[rows] - scaling.mean) / scaling.scale, centers)
            with limit_blas_threads():
                out[rows] = K @ output_weights.T + intercept
        return True
