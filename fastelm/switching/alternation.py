"""Fuzzy c-regression's alternation. It minimizes, over coefficients β and memberships u,

    plain      J = Σⱼ sⱼ Σᵢ uᵢⱼᵐ Eᵢⱼ + α‖β‖²      Eᵢⱼ is model i's squared error on row j
    "noise"    the same with one more model, whose error is δ² on every row
    "weights"  J = Σⱼ sⱼ (Σᵢ uᵢⱼᵐ Eᵢⱼ + ε) / wⱼ + α‖β‖², also over row weights w with mean 1

where s is the sample weight. δ and ε are multiples of the noise's standard deviation σ.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastelm.kernels.fcr.gram import compute_fuzzy_grams
from fastelm.kernels.fcr.refit import refit_models
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.row_tiles import FEATURES
from fastelm.switching.sampling import FullRows, SampledRows

NOISE_DISTANCE = 6.0  # δ / σ: at this residual, the noise membership is ½
SMOOTHING_DISTANCE = 0.5  # √ε / σ: with ε = 0, a zero residual would get an infinite weight
ROUNDING_ERROR = 1e-28  # a standardized mean squared error below this counts as zero


class Objective(NamedTuple):
    m: float
    robust: str | None
    alpha: float
    sigma: float | Floats = 1.0  # a scalar, or one value for each start

    @property
    def level(self) -> float | Floats:
        """δ², or ε for ``robust="weights"``."""
        return (
            (SMOOTHING_DISTANCE if self.robust == "weights" else NOISE_DISTANCE) * self.sigma
        ) ** 2


class Iterate(NamedTuple):
    """Coefficients (start, model, column), each start's J, and the result of one alternation."""

    coefficients: Floats
    objectives: Floats
    updated: Floats


def evaluate_objective(
    rows: FullRows | SampledRows, objective: Objective, coefficients: Floats
) -> tuple[Floats, Floats]:
    """Return each start's unpenalized J, and the Gram matrices for its next update."""
    levels = np.full(len(coefficients), objective.level)
    grams, losses = compute_fuzzy_grams(
        rows.iterate_blocks(), rows.row_count, coefficients, *objective[:2], levels
    )
    if objective.robust != "weights":
        return losses, grams
    mean_root = losses / rows.total_weight  # the optimal w is √(loss + ε) / mean_root
    return losses * mean_root, grams * mean_root.reshape(-1, 1, 1, 1)


def run_iteration(
    rows: FullRows | SampledRows, objective: Objective, coefficients: Floats
) -> Iterate:
    """Evaluate J at `coefficients`, and compute their least-squares update."""
    objectives, grams = evaluate_objective(rows, objective, coefficients)
    if objective.alpha:
        objectives += objective.alpha * (coefficients[..., FEATURES:] ** 2).sum(axis=(1, 2))
    return Iterate(coefficients, objectives, refit_models(grams, coefficients, objective.alpha))


def iterate_alternation(
    rows: FullRows | SampledRows, objective: Objective, coefficients: Floats
) -> Iterator[Iterate]:
    """Yield each start's best iterate after every pass over the rows.

    Plain alternation converges slowly where the models overlap, so it uses Nesterov momentum. A
    start rejects any step that does not decrease its J, and then resets its momentum.
    """
    best = run_iteration(rows, objective, coefficients)
    previous, accepted_count = best.updated, np.zeros((len(coefficients), 1, 1))
    while True:
        yield best
        extrapolated = best.updated + accepted_count / (accepted_count + 3) * (
            best.updated - previous
        )
        trial, previous = run_iteration(rows, objective, extrapolated), best.updated
        is_accepted = (trial.objectives < best.objectives).reshape(-1, 1, 1)
        accepted_count = (accepted_count + 1) * is_accepted
        if not is_accepted.all():
            trial = Iterate(
                np.where(is_accepted, trial.coefficients, best.coefficients),
                np.fmin(trial.objectives, best.objectives),
                np.where(is_accepted, trial.updated, best.updated),
            )
        best = trial


def run_to_convergence(
    rows: FullRows | SampledRows,
    objective: Objective,
    coefficients: Floats,
    tol: float,
    max_iter: int,
    report: Callable[[float], None] = lambda value: None,
) -> tuple[Floats, list[float], bool]:
    """Return one start's final coefficients, its J after each pass, and whether it converged.

    The test is a relative decrease below `tol` over two passes, since one may be a rejected step.
    """
    history: list[float] = []
    for best in islice(iterate_alternation(rows, objective, coefficients[np.newaxis]), max_iter):
        history.append(value := float(best.objectives[0]))
        report(value)
        if (
            len(history) > 2
            and history[-3] - value <= tol * value + ROUNDING_ERROR * rows.total_weight
        ):
            return best.coefficients[0], history, True
    return best.coefficients[0], history, False
