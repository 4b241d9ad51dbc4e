import numpy as np
import pytest

from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.training.adam import FIRST_MOMENT, merge_groups
from fastelm.kernels.training.dense import DenseTrainer
from fastelm.reference import training as reference


class Problem:
    def __init__(self, activation, n_hidden=70, target_count=3, row_count=100):
        rng = np.random.default_rng(0)
        self.X = X = rng.normal(size=(row_count, 5))
        self.y, self.weights = np.sin(X[:, :target_count]), rng.uniform(0, 2, row_count)
        self.layer = Layers(0.5 * rng.normal(size=(1, 6, n_hidden)), activation)
        self.coef = 0.1 * rng.normal(size=(target_count, 1 + n_hidden))
        self.order, ones = rng.permutation(row_count), np.ones(row_count)
        self.inputs = np.column_stack([X, ones, (X**2).sum(axis=1)]).astype(np.float32)
        targets = np.column_stack([self.y, ones]) * np.sqrt(self.weights)[:, np.newaxis]
        self.targets = targets.astype(np.float32)

    def train(self, step_count, **settings):
        trainer = DenseTrainer(self.layer, self.coef, step_count=step_count, **settings)
        trainer.train(self.inputs, self.targets, self.order, step_count)
        return trainer


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradient_matches_finite_differences(activation):
    problem = Problem(activation, row_count=32)
    trainer = problem.train(1, batch_size=32)  # the first moment of the first step is the gradient
    layer_gradient = merge_groups(trainer.layer_state[:, :, FIRST_MOMENT])[:, 1:71]
    coef_gradient = merge_groups(trainer.output_state[:, :, FIRST_MOMENT])[:, :71]
    rng = np.random.default_rng(1)
    layer_direction, coef_direction = rng.normal(size=(6, 70)), rng.normal(size=(3, 71))

    def compute_loss(step):
        layer = problem.layer.weights[0] + step * layer_direction
        H = reference.compute_dense_hidden(problem.X, layer, activation)
        outputs = H @ (problem.coef + step * coef_direction).T
        return reference.compute_loss(outputs, problem.y, problem.weights)

    derivative = np.vdot(layer_gradient, layer_direction) + np.vdot(coef_gradient, coef_direction)
    assert derivative == pytest.approx((compute_loss(1e-7) - compute_loss(-1e-7)) / 2e-7, rel=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_steps_match_reference(activation):
    problem = Problem(activation)
    settings = {"learning_rate": 0.02, "output_learning_rate": 0.01, "weight_decay": 0.1}
    trainer = problem.train(30, batch_size=48, **settings)

    def compute_gradients(rows, layer, coef):
        data = problem.X[rows], problem.y[rows], problem.weights[rows]
        return reference.compute_dense_gradients(*data, layer, coef, activation)

    layer, coef = reference.run_dense_passes(
        compute_gradients,
        [problem.layer.weights[0], problem.coef],
        np.resize(problem.order, (30, 48)),
        [0.02, 0.01],
        0.1,
    )
    np.testing.assert_allclose(trainer.get_layer().weights[0], layer, atol=1e-3)
    np.testing.assert_allclose(trainer.get_coef(), coef, atol=1e-3)


def test_result_is_bitwise_identical_on_any_thread_count():
    problem, results = Problem("tanh", n_hidden=300), []
    for n_jobs in (1, 2, 3):
        with limit_threads(n_jobs):
            trainer = problem.train(20)
        results.append((trainer.get_layer().weights.tobytes(), trainer.get_coef().tobytes()))
    assert len(set(results)) == 1


def test_calls_continue_the_schedule():
    problem = Problem("relu", row_count=64)
    trainer = DenseTrainer(problem.layer, problem.coef, step_count=10, batch_size=32)
    for step_count in (4, 100, 1):
        trainer.train(problem.inputs, problem.targets, problem.order, step_count)
    np.testing.assert_array_equal(trainer.get_coef(), problem.train(10, batch_size=32).get_coef())
