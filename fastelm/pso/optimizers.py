"""The update rules of the population optimizers.

A rule returns the next position of each individual, and the caller clips it to the bounds. An
individual retains the best position that it has evaluated (`Swarm.record_errors`). That is the
personal best of PSO, and the one-to-one survivor selection of the other optimizers.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from fastelm.elm.initialization import SWARM_STREAM
from fastelm.kernels.runtime.buffers import Floats
from fastelm.pso.search_space import SearchSpace
from fastelm.pso.swarm import Swarm, SwarmParameters

type UpdateRule = Callable[[Swarm, SearchSpace, SwarmParameters, Generator], Floats]

MUTATION_RATE, MUTATION_SCALE = 0.1, 0.15  # per gene; as a fraction of the bounds' range
DIFFERENTIAL_WEIGHT, CROSSOVER_RATE = 0.6, 0.5
LEADER_COUNT = 3


def update_particles(
    swarm: Swarm, space: SearchSpace, parameters: SwarmParameters, rng: Generator
) -> Floats:
    """Particle swarm: v ← clip(w·v + c1·r1·(pbest - x) + c2·r2·(gbest - x), ±v_max), x ← x + v.

    r1 and r2 are U(0, 1) for each coordinate, and the inertia w decreases linearly.
    """
    x, v, (initial, final) = swarm.positions, swarm.velocities, parameters.inertia
    v *= initial - (initial - final) * swarm.iteration / parameters.n_iter
    v += parameters.c1 * rng.random(x.shape) * (swarm.best_positions - x)
    v += parameters.c2 * rng.random(x.shape) * (swarm.global_best - x)
    return x + np.clip(v, -parameters.v_max, parameters.v_max, out=v)


def breed_offspring(
    swarm: Swarm, space: SearchSpace, parameters: SwarmParameters, rng: Generator
) -> Floats:
    """Genetic algorithm: tournaments of three, uniform crossover and Gaussian mutation."""
    population, shape = swarm.best_positions, swarm.positions.shape
    ranked = swarm.best_errors.argsort(kind="stable")
    parents = population[ranked[rng.integers(shape[0], size=(3, 2, shape[0])).min(axis=0)]]
    offspring = np.where(rng.random(shape) < 0.5, *parents)
    mutations = rng.normal(0, MUTATION_SCALE * (space.high - space.low), shape)
    return offspring + mutations * (rng.random(shape) < MUTATION_RATE)


def generate_trial_vectors(
    swarm: Swarm, space: SearchSpace, parameters: SwarmParameters, rng: Generator
) -> Floats:
    """Differential evolution, current-to-best/1/bin: v = x + F·(gbest - x) + F·(x_a - x_b)."""
    x, (count, size) = swarm.best_positions, swarm.positions.shape
    others = (np.arange(count) + 1 + rng.random((count - 1, count)).argsort(axis=0)) % count
    difference = x[others[0]] - x[others[-1]] if count > 1 else 0.0
    mutants = x + DIFFERENTIAL_WEIGHT * (swarm.global_best - x + difference)
    is_crossed = rng.random(x.shape) < CROSSOVER_RATE
    is_crossed[np.arange(count), rng.integers(size, size=count)] = True
    return np.where(is_crossed, mutants, x)


def update_wolves(
    swarm: Swarm, space: SearchSpace, parameters: SwarmParameters, rng: Generator
) -> Floats:
    """Grey wolf optimizer: x ← the mean of p - A·|C·p - x| over the three best positions p.

    A is U(-a, a) and C is U(0, 2) for each coordinate, and a decreases linearly from 2 to 0.
    """
    best = swarm.best_errors.argsort(kind="stable")[:LEADER_COUNT]
    x, leaders = swarm.positions, swarm.best_positions[best, np.newaxis]
    a, shape = 2 * (1 - swarm.iteration / parameters.n_iter), (len(best), *x.shape)
    distances = np.abs(rng.uniform(0, 2, shape) * leaders - x)
    return (leaders - rng.uniform(-a, a, shape) * distances).mean(axis=0)


def draw_random_positions(
    swarm: Swarm, space: SearchSpace, parameters: SwarmParameters, rng: Generator
) -> Floats:
    """Random search: independent uniform positions."""
    return space.draw_positions(rng, parameters.n_particles)


OPTIMIZERS: dict[str, UpdateRule] = {
    "pso": update_particles,
    "ga": breed_offspring,
    "de": generate_trial_vectors,
    "gwo": update_wolves,
    "random": draw_random_positions,
}


def update_positions(swarm: Swarm, space: SearchSpace, parameters: SwarmParameters) -> None:
    """Apply one iteration of the optimizer named by `parameters.search` to `swarm`."""
    rng = np.random.default_rng([swarm.seed, SWARM_STREAM, swarm.iteration + 1])
    positions = OPTIMIZERS[parameters.search](swarm, space, parameters, rng)
    swarm.positions = np.clip(positions, space.low, space.high, out=positions)
