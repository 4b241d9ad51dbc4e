import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastelm.pso.fitness import FitnessEvaluator
from fastelm.pso.racing import select_finalists
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data(10_000)


def test_finalists_are_lowest_error_and_largest_improvements():
    personal_best = np.array([9.0, 2.0, 9.0, 1.0, 9.0, np.inf, 9.0] + [1.0] * 6)
    errors = np.array([8.0, 1.9, 4.0, 1.5, 7.0, 8.5, np.nan] + [3.0] * 6)
    assert set(select_finalists(errors, personal_best)) == {1, 5, 2}
    assert len(select_finalists(personal_best, personal_best)) == 0


@pytest.mark.parametrize(
    ("search_rows", "expected"), [(None, 12 * 9), (6000, 12 * 9), ("auto", 28)]
)
def test_only_auto_skips_fitness_evaluations(build_model, monkeypatch, search_rows, expected):
    evaluate, counts = FitnessEvaluator.__call__, []

    def count_evaluations(evaluator, positions):
        ((_, fold_matrices),) = evaluator.folds
        counts.append(len(positions) if len(fold_matrices.train) == 5 else 0)
        return evaluate(evaluator, positions)

    monkeypatch.setattr(FitnessEvaluator, "__call__", count_evaluations)
    build_model(8, n_particles=12, n_iter=8, search_rows=search_rows).fit(X, y)
    assert sum(counts[:-1]) == expected  # the last call rescores the top candidates


def test_racing_is_nearly_as_accurate_as_evaluating_every_particle(build_model):
    def compute_mean_error(search_rows):
        settings = {"n_particles": 12, "n_iter": 12, "search_rows": search_rows}
        models = (build_model(12, **settings, random_state=seed) for seed in range(6))
        return np.mean([compute_rmse(model.fit(X, y), X, y) for model in models])

    assert compute_mean_error("auto") < 1.1 * compute_mean_error(6000)


def test_racing_search_resumes_bitwise_identically(build_model, tmp_path):
    settings = {"n_hidden": [6, 12], "n_particles": 12, "n_iter": 8, "metric": "mae"}
    path = tmp_path / "run"
    build_model(**settings, checkpoint=path, callback=lambda p: p.step == 3).fit(X, y)
    resumed, expected = (build_model(**settings, checkpoint=p).fit(X, y) for p in (path, None))
    assert_array_equal(resumed.history_, expected.history_)
    assert_array_equal(resumed.input_weights_, expected.input_weights_)


def test_checkpoint_is_rescored_when_sample_size_changes(build_model, tmp_path):
    path, settings = tmp_path / "run", {"n_iter": 6, "linear_term": False}
    build_model(**settings, checkpoint=path, polish=True).fit(X, y)
    steps = []
    resumed = build_model(**settings, checkpoint=path, callback=steps.append).fit(X, y)
    assert not steps
    assert resumed.history_[-1] == pytest.approx(resumed.scores_["swarm"], rel=0.03)
