"""The candidate hyperparameters, and the size of the training job."""

import math
from typing import NamedTuple

from fastelm.auto.problem import LARGE_ROW_COUNT, MEDIUM_ROW_COUNT, RESIDUAL, Problem
from fastelm.kernels.training.adam import GROUP_WIDTH
from fastelm.kernels.training.table_trainer import Hyperparameters

# From flexible to strongly regularized. Each takes the activation, learning rate and gain first.
REGRESSION_CONFIGURATIONS = {
    "detailed": Hyperparameters("tanh", 0.1, 4.0, weight_decay=0.003, group_lasso=0.012),
    "stepwise": Hyperparameters("relu", 0.1, 17.0, l1=0.06, group_lasso=0.003),
    "smooth": Hyperparameters(
        "tanh", 0.07, 0.4, l1=0.008, weight_decay=0.01, target_index=RESIDUAL
    ),
    "moderate": Hyperparameters(
        "relu", 0.07, 1.0, 0.7, l1=0.01, group_lasso=0.02, weight_decay=0.02, target_index=RESIDUAL
    ),
    "noisy": Hyperparameters(
        "relu", 0.04, 1.5, 0.2, weight_decay=0.05, group_lasso=0.04, dropout=0.4
    ),
    "sparse": Hyperparameters(
        "relu",
        0.05,
        1.5,
        0.5,
        weight_decay=0.02,
        group_lasso=0.08,
        dropout=0.1,
        target_index=RESIDUAL,
    ),
}
# The group lasso exceeds an irrelevant feature's gradient, which is about √(batch size / rows).
SMALL_SAMPLE_CONFIGURATIONS = {
    "selective": Hyperparameters("relu", 0.08, 4.0, 1.0, group_lasso=0.24, dropout=0.05)
}
# The gradient of the log loss vanishes on separable rows, so these need stronger penalties.
CLASSIFICATION_CONFIGURATIONS = {
    "detailed": Hyperparameters("relu", 0.1, 8.0, l1=0.03, group_lasso=0.01, dropout=0.1),
    "stepwise": Hyperparameters("relu", 0.1, 30.0, 3.0, l1=0.12, dropout=0.05),
    "sparse": Hyperparameters("relu", 0.2, 12.0, l1=0.08, group_lasso=0.03, dropout=0.15),
    "smooth": Hyperparameters("relu", 0.1, 0.3, 0.3, weight_decay=0.1, dropout=0.2),
    "noisy": Hyperparameters(
        "relu", 0.01, 0.7, 0.5, weight_decay=0.4, group_lasso=0.04, dropout=0.4
    ),
}
EPOCH_COUNT, MIN_STEP_COUNT, TYPICAL_MIN_STEP_COUNT, TYPICAL_MAX_STEP_COUNT = 30, 100, 1500, 2700
CLASSIFICATION_STEP_FRACTION, SELECTION_STEP_FRACTION = 0.65, 0.3  # of a regression member's steps
SELECTION_ROW_COUNT, MAX_SELECTION_FOLDS = 500, 3
EXHAUSTIVE_ROW_COUNT = 3000  # with fewer rows, an exhaustive selection takes fewer steps
WIDE_FEATURE_COUNT = 32  # with more features, the steps are fewer


class Budget(NamedTuple):
    """The shape and the training length of the networks."""

    node_count: int
    batch_size: int
    step_count: int
    selection_step_count: int
    selection_fold_count: int

    @property
    def is_exhaustive(self) -> bool:
        """Whether the selection trains every candidate member in full."""
        return self.selection_step_count == self.step_count


def get_configurations(problem: Problem) -> dict[str, Hyperparameters]:
    extra = SMALL_SAMPLE_CONFIGURATIONS if len(problem.folds) < MEDIUM_ROW_COUNT else {}
    if problem.is_classification:
        return CLASSIFICATION_CONFIGURATIONS | extra
    if problem.strategy != "contiguous":
        return REGRESSION_CONFIGURATIONS | extra
    # Later rows of a log leave the training range, where only the linear term follows a trend.
    items = (REGRESSION_CONFIGURATIONS | extra).items()
    return {name: values._replace(target_index=RESIDUAL) for name, values in items}


def select_budget(problem: Problem) -> Budget:
    """Choose the budget from the shape of the problem, so that it is the same on any machine."""
    (n, d), target_count = problem.positions.shape, problem.target_scales.shape[1]
    batch_size = 32 if n < 128 else 64 if n < 4000 else 128 if n < 12_000 else 256
    growth = math.sqrt(max(2 * n / LARGE_ROW_COUNT, 1.0))
    min_step_count = min(max(8 * n, MIN_STEP_COUNT), TYPICAL_MIN_STEP_COUNT)
    steps = min(max(EPOCH_COUNT * n / batch_size, min_step_count), TYPICAL_MAX_STEP_COUNT * growth)
    steps /= max(d / WIDE_FEATURE_COUNT, 1.0) ** (1 / 3)
    group_count = 1 + (n >= LARGE_ROW_COUNT or target_count > 4)
    group_count *= 1 + (n > 2000 and target_count > 12)
    step_count = round(steps * (CLASSIFICATION_STEP_FRACTION if problem.is_classification else 1.0))
    shape = GROUP_WIDTH * group_count, batch_size
    if problem.is_classification and n < MEDIUM_ROW_COUNT and group_count <= 2:
        # A few misclassified rows dominate the log loss, so the selection needs all of them.
        step_count = round(step_count * min(n / EXHAUSTIVE_ROW_COUNT, 1.0) ** 0.25)
        return Budget(*shape, step_count, step_count, problem.fold_count)
    fold_count = math.ceil(SELECTION_ROW_COUNT * problem.fold_count / n)
    fold_count = min(fold_count, MAX_SELECTION_FOLDS, problem.fold_count)
    return Budget(*shape, step_count, round(SELECTION_STEP_FRACTION * steps), fold_count)
