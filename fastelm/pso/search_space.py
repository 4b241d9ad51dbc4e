"""The encoding of a position: W in row-major order, b, then a width and an activation gene."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastelm.elm.initialization import draw_random_weights
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.buffers import Floats, Integers


class SearchSpace(NamedTuple):
    """Hidden layers with weights in [`low`, `high`].

    An architecture is a pair from `widths` and `activations`. The two genes that select it are
    present only if there is more than one.
    """

    feature_count: int
    widths: list[int]
    activations: list[str]
    low: float
    high: float

    @property
    def weight_count(self) -> int:
        return (self.feature_count + 1) * max(self.widths)

    @property
    def architecture_count(self) -> int:
        return len(self.widths) * len(self.activations)

    @property
    def plain_architecture(self) -> int:
        """The index of the widest layer with the first activation."""
        return self.architecture_count - len(self.activations)

    @property
    def size(self) -> int:
        return self.weight_count + (2 if self.architecture_count > 1 else 0)

    def draw_positions(self, rng: np.random.Generator, n_particles: int) -> Floats:
        """Draw uniform positions within the bounds."""
        return rng.uniform(self.low, self.high, (n_particles, self.size))

    def draw_initial_positions(
        self, rng: np.random.Generator, n_particles: int, seed: int
    ) -> Floats:
        """Draw positions that cycle through the architectures. The first is the plain ELM."""
        positions = self.draw_positions(rng, n_particles)
        if self.architecture_count > 1:
            indices = (self.plain_architecture + np.arange(n_particles)) % self.architecture_count
            positions[:, -2:] = self.encode_architectures(indices)
        positions[0] = self.draw_plain_position(seed)
        return positions

    def draw_plain_position(self, seed: int) -> Floats:
        """Return the layer that `ELMRegressor` draws from `seed`, rescaled to the bounds."""
        weights = draw_random_weights(seed, self.feature_count, max(self.widths)).ravel()
        rescaled = (self.low + self.high) / 2 + (self.high - self.low) / 2 * weights
        genes = self.encode_architectures(np.array([self.plain_architecture]))
        return np.append(rescaled, genes)[: self.size]

    def encode_architectures(self, indices: Integers) -> Floats:
        """Return the two genes of each architecture index."""
        counts = (len(self.widths), len(self.activations))
        fractions = (np.transpose(np.unravel_index(indices, counts)) + 0.5) / counts
        return self.low + (self.high - self.low) * fractions

    def decode_positions(self, positions: Floats) -> Iterator[tuple[Integers | slice, Layers]]:
        """Yield the particle indices and the hidden layers of each architecture."""
        shape = (len(positions), self.feature_count + 1, max(self.widths))
        weights = positions[:, : self.weight_count].reshape(shape)
        if self.architecture_count == 1:
            yield slice(None), Layers(weights, self.activations[0])
            return
        counts = np.array([len(self.widths), len(self.activations)])
        genes = (positions[:, -2:] - self.low) / (self.high - self.low)
        choices = np.minimum((genes * counts).astype(int), counts - 1)
        for width, activation in np.unique(choices, axis=0):
            indices = np.flatnonzero((choices == (width, activation)).all(axis=1))
            selected = weights[indices, :, : self.widths[width]]
            yield indices, Layers(selected, self.activations[activation])

    def decode_layer(self, position: Floats, template: Layers | None = None) -> Layers:
        """Return the layer of one position, with the architecture of `template` if it is given."""
        if template is None:
            return next(self.decode_positions(position[np.newaxis]))[1]
        weights = position[: self.weight_count].reshape(1, self.feature_count + 1, -1)
        return template._replace(weights=weights[..., : template.n_hidden])
