"""Hidden layers, packed for the microkernel.

Kernels see a row as [x, 1, ‖x‖²], so that every node is g(row · column): a bias is one more
weight, and an RBF node's -γ‖x - μ‖², with γ = exp(b) / d, is linear too.

The columns that they produce are [targets, 1, H]. The first `target_count + 1` are filled in after
the projection, and have zero weights here.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.runtime.arrays import convert_contiguous
from fastelm.kernels.runtime.buffers import Floats, allocate_aligned, make_read_only, round_up
from fastelm.kernels.runtime.checks import get_choice_index
from fastelm.kernels.runtime.jit import compile_serial_kernel
from fastelm.kernels.runtime.launchers import register_launcher
from fastelm.kernels.runtime.records import register_record
from fastelm.kernels.simd.target import get_lane_count, get_panel_width

# Launchers cannot read a dictionary.
ACTIVATION_NAMES = tuple(ACTIVATIONS)
IS_RADIAL, OFFSETS, MAX_ABS = zip(
    *[(a.is_radial, a.offset, a.max_abs) for a in ACTIVATIONS.values()], strict=True
)
APPROXIMATION_INDICES = tuple(
    ~i if a.approximate else i for i, a in enumerate(ACTIVATIONS.values())
)


class Layers(NamedTuple):
    """Hidden layers of one shape. `weights[particle]` is W with b as its last row."""

    weights: Floats
    activation: str

    @property
    def n_particles(self) -> int:
        return self.weights.shape[0]

    @property
    def feature_count(self) -> int:
        return self.weights.shape[1] - 1

    @property
    def n_hidden(self) -> int:
        return self.weights.shape[2]

    @property
    def activation_index(self) -> int:
        return get_choice_index(self.activation, ACTIVATION_NAMES)

    @property
    def approximation_index(self) -> int:
        """The `activation_index` of a tile that is rounded to int8."""
        return APPROXIMATION_INDICES[self.activation_index]

    @property
    def is_radial(self) -> bool:
        return IS_RADIAL[self.activation_index]

    @property
    def offset(self) -> float:
        """The constant that the kernels subtract from the activation."""
        return OFFSETS[self.activation_index]

    @property
    def max_abs(self) -> float:
        """The bound on the activation, after that subtraction."""
        return MAX_ABS[self.activation_index]

    @property
    def projection_flops(self) -> float:
        """FLOPs for one row of one particle, with an activation counted as 16 weights."""
        return 2.0 * (self.feature_count + 16) * self.n_hidden

    def select(self, particles: slice | list[int] | Floats) -> Layers:
        return build_layers(self.weights[particles], self.activation)

    def count_columns(self, target_count: int) -> int:
        return target_count + 1 + self.n_hidden

    def count_padded_columns(self, target_count: int, dtype: DTypeLike) -> int:
        return round_up(self.count_columns(target_count), get_lane_count(dtype))

    def pack_weights(self, target_count: int, dtype: DTypeLike) -> Floats:
        """Pack the weights into contiguous panels, as (particle, panel, input, column)."""
        linear = convert_contiguous(self.weights, np.float64)
        if self.is_radial:
            linear = linearize_radial_weights(linear)
        n_particles, depth, _ = linear.shape
        panel_width = get_panel_width(dtype)
        panel_count = round_up(self.count_columns(target_count), panel_width) // panel_width
        packed = allocate_aligned((n_particles, panel_count, depth, panel_width), dtype)
        pack_panels(linear, target_count + 1, packed)
        return packed

    def apply_chain_rule(self, gradient: Floats) -> Floats:
        """Convert a gradient in the packed linear weights to one in `weights`."""
        if not self.is_radial:
            return gradient
        centers, gamma = self.weights[:, :-1], np.exp(self.weights[:, -1:]) / self.feature_count
        center_gradient = 2 * gamma * (gradient[:, :-2] - centers * gradient[:, -2:-1])
        width_gradient = (gradient * linearize_radial_weights(self.weights)).sum(
            axis=1, keepdims=True
        )
        return np.concatenate([center_gradient, width_gradient], axis=1)


build_layers = register_record(Layers, Layers._fields)


@compile_serial_kernel
def pack_panels(weights: Floats, first_column: int, packed: Floats) -> None:
    """Copy the nodes' weights to the columns from `first_column` on, and zero the other columns."""
    n_particles, panel_count, depth, panel_width = packed.shape
    for particle in range(n_particles):
        for p in range(panel_count):
            for i in range(depth):
                for j in range(panel_width):
                    node = p * panel_width + j - first_column
                    is_node = 0 <= node < weights.shape[2]
                    packed[particle, p, i, j] = weights[particle, i, node] if is_node else 0.0


@compile_serial_kernel
def store_linearized_weights(weights: Floats, out: Floats) -> None:
    d = weights.shape[1] - 1
    for particle in range(len(weights)):
        for node in range(weights.shape[2]):
            gamma, squares = np.exp(weights[particle, d, node]) / d, 0.0
            for i in range(d):
                center = weights[particle, i, node]
                out[particle, i, node], squares = 2 * gamma * center, squares + center * center
            out[particle, d, node], out[particle, d + 1, node] = -gamma * squares, -gamma


@register_launcher
def linearize_radial_weights(weights: Floats) -> Floats:
    """Return the weights that map [x, 1, ‖x‖²] to -γ‖x - μ‖²."""
    n_particles, depth, n_hidden = weights.shape
    linear = np.empty((n_particles, depth + 1, n_hidden))
    store_linearized_weights(convert_contiguous(weights, np.float64), linear)
    return make_read_only(linear)
