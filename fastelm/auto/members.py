"""Training of networks that each leave out one fold, within the time limit."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastelm.auto.configurations import Budget
from fastelm.auto.problem import RESIDUAL, Problem
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.kernels.runtime.launch import get_thread_count
from fastelm.kernels.training.table_network import TableNetwork, compute_table_outputs
from fastelm.kernels.training.table_trainer import Hyperparameters, TableTrainer
from fastelm.kernels.training.tables import SCALE
from fastelm.progress import open_progress_bar

MAX_DISTINCT_EPOCHS = 8  # later epochs repeat the row orders of these
MAX_RANDOM_TABLE_ROWS = 32  # a larger categorical table starts at zero
MAX_STATE_BYTES = 128 << 20  # of the networks that train together
LAUNCH_FLOPS = 1e10  # for each thread: a fraction of a second between returns to Python
PROGRESS_STEP_COUNT = 20


class Member(NamedTuple):
    """A network that was not trained on `fold`."""

    network: TableNetwork  # its outputs are in the units of `Evaluation.y`
    fold: int
    is_residual: bool  # whether the linear term must be added to its outputs

    def predict_rows(self, problem: Problem, rows: Floats | slice) -> Floats:
        """Predict the given evaluation rows."""
        positions, linear = problem.evaluation.positions[rows], problem.evaluation.linear[rows]
        positions = np.ascontiguousarray(positions)
        outputs = compute_table_outputs(positions, problem.layout.starts, self.network)
        return outputs + linear if self.is_residual else outputs

    def predict_fold(self, problem: Problem) -> Floats:
        return self.predict_rows(problem, problem.evaluation.folds == self.fold)


class Stage(NamedTuple):
    """The name, verbosity and `time.monotonic` deadline of one round of training."""

    name: str
    verbose: bool | str
    deadline: float


def scale_outputs(network: TableNetwork, factors: Floats) -> TableNetwork:
    """Multiply each target's output by its factor."""
    weights = network.output_weights * factors[:, np.newaxis].astype(np.float32)
    return network._replace(output_weights=weights, intercept=network.intercept * factors)


def draw_parameters(problem: Problem, node_count: int, rng: np.random.Generator) -> list[Floats]:
    """Draw one network's θ, biases and output weights. The numeric tables start linear."""
    starts, knot_counts, constants = problem.layout
    sizes = np.diff(starts)
    deviations = np.repeat(0.5 * ((knot_counts == 0) & (sizes <= MAX_RANDOM_TABLE_ROWS)), sizes)
    deviations[starts[1:] - 1] = 0.0
    deviations[starts[:-1][knot_counts > 0]] = 1.0
    deviations *= constants[:, SCALE] > 0
    tables, is_random = np.zeros((len(deviations), node_count), np.float32), deviations > 0
    tables[is_random] = rng.normal(0, deviations[is_random], (node_count, is_random.sum())).T
    target_count = problem.target_scales.shape[1]
    output_weights = rng.normal(0, 0.3 / math.sqrt(node_count), (target_count, node_count))
    output_weights[:, 0] = 0.0
    if problem.is_classification:
        evaluation = problem.evaluation
        log_priors = np.log(np.einsum("i,ik->k", evaluation.weights, evaluation.y) + 1)
        output_weights[:, 0] = log_priors - log_priors.mean()
    return [tables, rng.normal(0, 0.5, (1, node_count)), output_weights]


def draw_order(rows: Integers, length: int, rng: np.random.Generator) -> Integers:
    """Concatenate permutations of `rows` up to `length`."""
    epochs = np.tile(rows.astype(np.int32), (min(-(-length // len(rows)), MAX_DISTINCT_EPOCHS), 1))
    return np.resize(rng.permuted(epochs, axis=1, out=epochs), length)


def run_trainer(trainer: TableTrainer, stage: Stage) -> None:
    """Run the schedule. If it would end after the deadline, compress what remains of it."""
    total = len(trainer.schedule)
    max_count = min(LAUNCH_FLOPS * get_thread_count() / trainer.step_flops, total)
    if stage.verbose is True or stage.deadline < math.inf:
        max_count = min(max_count, total / PROGRESS_STEP_COUNT)
    trainer.train(0)  # compiles, so that the compilation is not taken for the time of a step
    with open_progress_bar(
        stage.verbose, stage.name, math.ceil(total / math.ceil(max_count))
    ) as bar:
        while len(trainer.schedule):
            start = time.monotonic()
            trainer.train(math.ceil(max_count))
            now = time.monotonic()
            affordable = (stage.deadline - now) / max(now - start, 1e-9) * math.ceil(max_count)
            trainer.shorten_schedule(int(min(max(affordable, 0), total)))
            bar(None)


def train_members(
    problem: Problem,
    jobs: Sequence[tuple[Hyperparameters, int]],
    budget: Budget,
    step_count: int,
    stage: Stage,
    rng: np.random.Generator,
) -> list[Member]:
    """Train one network for each pair of hyperparameters and fold."""
    state_bytes = 20 * len(problem.layout.constants) * budget.node_count
    wave_size = max(MAX_STATE_BYTES // state_bytes, get_thread_count())
    order_length = min(step_count * budget.batch_size, MAX_DISTINCT_EPOCHS * len(problem.folds))
    order_length = min(order_length, max(len(problem.folds), 1 << 17))
    seeded_jobs = list(zip(jobs, rng.spawn(len(jobs)), strict=True))
    members = []
    for start in range(0, len(jobs), wave_size):
        wave = seeded_jobs[start : start + wave_size]
        orders = np.empty((len(wave), order_length), np.int32)
        for order, ((_, fold), generator) in zip(orders, wave, strict=True):
            order[:] = draw_order(np.flatnonzero(problem.folds != fold), order_length, generator)
        parameters = [draw_parameters(problem, budget.node_count, seed) for _, seed in wave]
        trainer = TableTrainer(
            problem.positions,
            problem.targets,
            problem.layout,
            [values for (values, _), _ in wave],
            [np.stack(arrays) for arrays in zip(*parameters, strict=True)],
            orders,
            step_count=step_count,
            batch_size=budget.batch_size,
            is_softmax=problem.is_classification,
        )
        now, fraction = time.monotonic(), len(wave) / (len(jobs) - start)
        run_trainer(trainer, stage._replace(deadline=now + fraction * (stage.deadline - now)))
        for ((values, fold), _), network in zip(wave, trainer.get_networks(), strict=True):
            scaled = scale_outputs(network, problem.target_scales[values.target_index])
            members.append(Member(scaled, fold, values.target_index == RESIDUAL))
    return members
