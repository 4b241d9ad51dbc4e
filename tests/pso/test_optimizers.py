import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastelm.elm.initialization import SWARM_STREAM
from fastelm.pso import optimizers
from fastelm.pso.fitness import FitnessEvaluator
from fastelm.pso.search_space import SearchSpace
from fastelm.pso.swarm import Swarm, SwarmParameters
from tests.problems import compute_rmse, make_nonlinear_data

TRAIN, TEST = make_nonlinear_data(300), make_nonlinear_data(2000, seed=1)
SPACE = SearchSpace(9, [20], ["sigmoid"], -1.0, 1.0)


def update_once(search, errors):
    """Return the evaluated positions, and the unclipped positions of the next iteration."""
    parameters = SwarmParameters(len(errors), 10, (0.9, 0.4), 1.5, 1.5, 0.3, search)
    swarm = Swarm.initialize(SPACE, parameters, seed=5)
    swarm.record_errors(np.array(errors), np.array(errors))
    rng = np.random.default_rng([5, SWARM_STREAM, 1])
    return swarm.positions, optimizers.OPTIMIZERS[search](swarm, SPACE, parameters, rng)


def test_grey_wolf_update_matches_published_formula():
    x, updated = update_once("gwo", [3.0, 1.0, 2.0, 4.0])
    r2, r1 = np.random.default_rng([5, SWARM_STREAM, 1]).random((2, 3, *x.shape))
    A, C = 2 * 2 * r1 - 2, 2 * r2
    moves = [x[i] - A[k] * np.abs(C[k] * x[i] - x) for k, i in enumerate([1, 2, 0])]
    assert_allclose(updated, sum(moves) / 3, atol=1e-14)


def test_trial_vector_mixes_target_with_mutant_of_two_other_individuals():
    x, trials = update_once("de", [3.0, 1.0, 2.0])
    for i, (a, b) in enumerate([(1, 2), (0, 2), (0, 1)]):
        is_crossed = trials[i] != x[i]
        difference = (trials[i] - x[i]) / optimizers.DIFFERENTIAL_WEIGHT - (x[1] - x[i])
        assert is_crossed.mean() == pytest.approx(optimizers.CROSSOVER_RATE, abs=0.12)
        assert_allclose(np.abs(difference[is_crossed]), np.abs(x[a] - x[b])[is_crossed])


def test_offspring_inherit_genes_mostly_from_better_individuals():
    x, offspring = update_once("ga", np.arange(40.0))
    is_inherited = offspring[:, np.newaxis] == x  # (child, parent, gene)
    assert is_inherited.any(axis=1).mean() == pytest.approx(1 - optimizers.MUTATION_RATE, abs=0.02)
    assert is_inherited.any(axis=2).sum(axis=1).max() == 2
    assert is_inherited[:, :20].sum() > 4 * is_inherited[:, 20:].sum()


@pytest.mark.parametrize("search", ["pso", "ga", "de", "gwo"])
def test_optimizer_beats_random_search_at_equal_budget(build_model, monkeypatch, search):
    evaluate, counts, errors = FitnessEvaluator.__call__, {}, {}

    def count_evaluations(evaluator, positions):
        counts[name] = counts.get(name, 0) + len(positions)
        return evaluate(evaluator, positions)

    monkeypatch.setattr(FitnessEvaluator, "__call__", count_evaluations)
    for name in (search, "random"):
        settings = {"search": name, "n_particles": 20, "n_iter": 30}
        models = [build_model(8, **settings, random_state=seed).fit(*TRAIN) for seed in range(3)]
        errors[name] = np.mean([(m.history_[-1], compute_rmse(m, *TEST)) for m in models], axis=0)
    assert counts[search] == counts["random"]
    assert (errors[search] < 0.9 * errors["random"]).all()


@pytest.mark.parametrize("search", ["ga", "de", "gwo"])
@pytest.mark.parametrize("n_particles", [1, 2, 5])
def test_small_population_stays_in_bounds_and_is_reproducible(build_model, search, n_particles):
    settings = {"search": search, "n_particles": n_particles, "bounds": (0.25, 2)}
    model, repeated = (build_model([3, 6], **settings, n_jobs=n).fit(*TRAIN) for n in (1, 2))
    assert 0.25 <= model.input_weights_.min() <= model.input_weights_.max() <= 2
    assert (np.diff(model.history_) <= 0).all()
    assert_array_equal(model.input_weights_, repeated.input_weights_)
