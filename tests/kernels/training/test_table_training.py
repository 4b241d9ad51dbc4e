import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from fastelm.auto.features import build_layout, fit_knots
from fastelm.kernels.runtime.launch import limit_threads
from fastelm.kernels.training import table_trainer
from fastelm.kernels.training.adam import FIRST_MOMENT, PARAMETER, merge_groups
from fastelm.kernels.training.table_network import (
    TableNetwork,
    compute_linear_outputs,
    compute_positions,
    compute_table_outputs,
    quantize_tables,
)
from fastelm.kernels.training.table_trainer import Hyperparameters, TableTrainer
from fastelm.reference import training as reference

ROW_COUNT = 96


class Problem:
    """A continuous feature with NaN, a discrete one and a categorical one; three classes."""

    def __init__(self, hyperparameters, node_count, is_softmax):
        rng = np.random.default_rng(0)
        self.hyperparameters, self.is_softmax = hyperparameters, is_softmax
        self.X = np.column_stack([rng.lognormal(size=ROW_COUNT), *rng.integers(4, size=(2, 96))])
        self.X[::9, 0] = np.nan
        self.knots = fit_knots(self.X, [None, None, [0, 1, 2]], 8, [[], [], []])
        self.layout = build_layout(self.X, self.knots)
        self.positions = compute_positions(self.X, self.knots)
        self.y, self.weights = np.eye(3)[rng.integers(3, size=96)], rng.uniform(0, 2, 96)
        starts, knot_counts, constants = self.layout
        shapes = [(count, node_count) for count in (starts[-1], 1, 3)]
        self.parameters = [0.3 * rng.normal(size=shape) for shape in shapes]
        self.gains = table_trainer.pack_settings(hyperparameters, 3, node_count)[-3:]
        blocks = zip(np.split(constants, starts[1:-1]), knot_counts, strict=True)
        table_map = block_diag(*(reference.build_table(*block, self.gains) for block in blocks))
        self.design = reference.build_interpolation_matrix(self.positions, starts) @ table_map

    def train(self, step_count, batch_size, network_count=1):
        targets = np.column_stack([self.y, np.ones(96)]) * np.sqrt(self.weights)[:, np.newaxis]
        trainer = TableTrainer(
            self.positions,
            targets[np.newaxis].astype(np.float32),
            self.layout,
            [self.hyperparameters] * network_count,
            [np.stack([array] * network_count) for array in self.parameters],
            np.tile(np.arange(ROW_COUNT, dtype=np.int32), (network_count, 1)),
            step_count=step_count,
            batch_size=batch_size,
            is_softmax=self.is_softmax,
        )
        trainer.train(step_count)
        return trainer


def get_state(trainer, slot):
    return [merge_groups(state[0, :, :, slot]) for state in trainer.networks[:3]]


def test_positions_match_reference():
    knots = Problem(Hyperparameters("relu", 0.1, 1.0), 64, False).knots
    x = np.append(np.random.default_rng(1).standard_cauchy(5000), [np.nan, 0, 1, 2, 3, 1e9, -1e9])
    positions = compute_positions(np.column_stack([x, x, np.abs(x).round()]), knots)
    for j in (0, 1):
        values = knots.values[knots.starts[j] :][: knots.counts[j]]
        expected = reference.compute_positions(x, knots.centers[j], knots.scales[j], values)
        assert_allclose(positions[:, j], expected, atol=2**-13)
    assert_array_equal(positions[:, 2], np.fmin(np.abs(x).round(), 3))


@pytest.mark.parametrize("is_softmax", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_gradient_matches_finite_differences(activation, is_softmax):
    hyperparameters = Hyperparameters(activation, 0.1, increment_gain=1.0, category_gain=1.0)
    problem, rng = Problem(hyperparameters, 128, is_softmax), np.random.default_rng(1)
    gradients = get_state(problem.train(1, ROW_COUNT), FIRST_MOMENT)
    gradients[0] = gradients[0] * problem.gains[0]  # the kernel leaves out the common gain
    directions = [rng.normal(size=array.shape) for array in problem.parameters]

    def compute_loss(step):
        theta, biases, coef = (
            p + step * d for p, d in zip(problem.parameters, directions, strict=True)
        )
        H = reference.compute_table_hidden(problem.design, theta, biases, activation)
        return reference.compute_loss(H @ coef.T, problem.y, problem.weights, is_softmax)

    derivative = sum(map(np.vdot, gradients, directions, strict=True))
    assert derivative == pytest.approx((compute_loss(1e-7) - compute_loss(-1e-7)) / 2e-7, rel=1e-4)


@pytest.mark.parametrize(("is_softmax", "dropout"), [(False, 0.0), (True, 0.3)])
def test_steps_and_outputs_match_reference(is_softmax, dropout):
    penalties = {"weight_decay": 0.1, "l1": 0.05, "group_lasso": 0.03}
    hyperparameters = Hyperparameters("tanh", 0.05, 3.0, dropout=dropout, **penalties)
    problem = Problem(hyperparameters, 64, is_softmax)
    trainer, (starts, knot_counts, _) = problem.train(20, 32), problem.layout
    theta, biases, coef = parameters = [array.copy() for array in problem.parameters]
    moments = [np.zeros((2, *array.shape)) for array in parameters]
    for step, rate in enumerate(0.05 * reference.build_schedule(20)):
        rows = (32 * step + np.arange(32)) % ROW_COUNT
        start = step * table_trainer.NOISE_STEP_STRIDE % table_trainer.NOISE_PERIOD
        cells = np.add.outer(table_trainer.NOISE_ROW_STRIDE * np.arange(32), np.arange(64))
        factors = (trainer.noise[start + cells] >= dropout) / (1 - dropout)
        data = problem.design[rows], problem.y[rows], problem.weights[rows]
        gradients = reference.compute_table_gradients(
            *data, parameters, "tanh", is_softmax, factors
        )
        directions = list(
            map(reference.apply_adam_step, moments, gradients, [step] * 3, strict=True)
        )
        for j, knot_count in enumerate(knot_counts):
            feature = slice(starts[j], starts[j + 1])
            theta[feature] = reference.update_table(
                theta[feature], directions[0][feature], knot_count, rate, (*penalties.values(),)
            )
        biases -= rate * directions[1]
        coef -= rate * (directions[2] / np.sqrt(64) + 0.1 * coef)
    for actual, expected in zip(get_state(trainer, PARAMETER), parameters, strict=True):
        assert_allclose(actual, expected, atol=1e-3)

    hidden = np.empty((ROW_COUNT, 64), np.float32)
    outputs = compute_table_outputs(problem.positions, starts, trainer.get_networks()[0], hidden)
    H = reference.compute_table_hidden(problem.design, theta, biases, "tanh")
    assert_allclose(hidden[:, 1:], H[:, 1:], atol=1e-3)
    assert_allclose(outputs, H @ coef.T, atol=1e-3)


@pytest.mark.parametrize("feature_count", [1, 8, 500])
def test_quantized_lookup_does_not_overflow(feature_count):
    tables = np.tile(np.float32([[3.0], [-3.0]]), (1, feature_count, 64))
    starts, zeros = 2 * np.arange(feature_count + 1), np.zeros((1, 64), np.float32)
    weights = np.eye(1, 64, dtype=np.float32)[np.newaxis]
    network = TableNetwork(
        *quantize_tables(tables, starts), zeros, np.array([0]), weights, np.zeros(1)
    )
    positions = np.float32([[0.0], [0.25], [1.0]]).repeat(feature_count, axis=1)
    outputs = compute_table_outputs(positions, starts, network)
    assert_allclose(outputs[:, 0], np.array([3.0, 1.5, 0.0]) * feature_count, rtol=2e-3)


def test_linear_outputs_match_reference():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((3000, 4)) < 0.1, np.nan, rng.normal(size=(3000, 4)))
    bounds = np.array([[-1, -np.inf, -2, -np.inf], [1, 0.5, np.inf, np.inf]])
    arguments = X, rng.normal(size=4), bounds, rng.normal(size=(2, 4))
    expected = reference.compute_linear_outputs(*arguments)
    assert_allclose(compute_linear_outputs(*arguments), expected, atol=1e-12)


def test_result_is_bitwise_identical_on_any_thread_count():
    problem, results = Problem(Hyperparameters("relu", 0.1, 2.0, dropout=0.2), 128, True), set()
    for n_jobs in (1, 2, 3):
        with limit_threads(n_jobs):
            networks = problem.train(10, 32, network_count=3).get_networks()
        results |= {network.tables.tobytes() for network in networks}
    assert len(results) == 1


def test_inverse_root_estimate_is_accurate():
    v = np.logspace(-12, 12, 1001)
    assert_allclose(reference.estimate_inverse_root(v), v**-0.5, rtol=2e-3)
