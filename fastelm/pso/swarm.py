"""The state of a population search. `optimizers.py` has the rules that update it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastelm.elm.initialization import SWARM_STREAM
from fastelm.kernels.runtime.buffers import Floats
from fastelm.pso.search_space import SearchSpace


class SwarmParameters(NamedTuple):
    """The estimator parameters of the same names. Only PSO uses `inertia`, `c1`, `c2`, `v_max`."""

    n_particles: int
    n_iter: int
    inertia: tuple[float, float]
    c1: float
    c2: float
    v_max: float
    search: str


@dataclass
class Swarm:
    """The complete state of a search. Its field names are the keys of a checkpoint.

    Each iteration seeds its own random generator, so no generator state is stored.
    """

    seed: int
    positions: Floats
    velocities: Floats
    best_positions: Floats
    best_errors: Floats
    best_screening_errors: Floats  # of `best_positions`, for racing
    history: list[float]  # the lowest error after each iteration
    precision: str = "float64"  # of the fitness evaluation

    @classmethod
    def initialize(cls, space: SearchSpace, parameters: SwarmParameters, seed: int) -> Self:
        """Draw the initial positions and velocities."""
        rng = np.random.default_rng([seed, SWARM_STREAM, 0])
        positions = space.draw_initial_positions(rng, parameters.n_particles, seed)
        velocities = rng.uniform(-parameters.v_max, parameters.v_max, positions.shape)
        best_errors = np.full(parameters.n_particles, np.inf)
        return cls(
            seed, positions, velocities, positions.copy(), best_errors, best_errors.copy(), []
        )

    @property
    def iteration(self) -> int:
        """The number of evaluated updates; -1 until the initial positions are evaluated."""
        return len(self.history) - 1

    @property
    def global_best(self) -> Floats:
        return self.best_positions[self.best_errors.argmin()]

    def record_errors(self, errors: Floats, screening_errors: Floats) -> None:
        """Update the personal bests and the history from the errors of `positions`."""
        is_improved = errors < self.best_errors
        self.best_positions[is_improved] = self.positions[is_improved]
        self.best_errors[is_improved] = errors[is_improved]
        self.best_screening_errors[is_improved] = screening_errors[is_improved]
        self.history.append(float(self.best_errors.min()))

    def replace_best_errors(self, errors: Floats, screening_errors: Floats) -> None:
        """Set the errors of `best_positions`, and keep the history non-increasing."""
        self.best_errors[:], self.best_screening_errors[:] = errors, screening_errors
        self.history = np.maximum([*self.history[:-1], 0.0], errors.min()).tolist()

    def has_stalled(self, patience: int | None) -> bool:
        """Return whether the lowest error is unchanged over the last `patience` iterations."""
        if patience is None or self.iteration < patience:
            return False
        return self.history[-1] >= self.history[-1 - patience]
