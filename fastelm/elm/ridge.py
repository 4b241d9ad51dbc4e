"""Output weights from Gram matrices: minimize Σw·r² + α‖β‖², with α selected by validation."""

import math
from typing import NamedTuple

import numpy as np

from fastelm.kernels.elm.fitness import FoldMatrices
from fastelm.kernels.elm.gram import compute_segment_grams
from fastelm.kernels.elm.layers import Layers
from fastelm.kernels.linalg.gram_layout import get_total_weight
from fastelm.kernels.linalg.ridge import solve_and_get_alpha, solve_folds
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Rows

MIN_EXPONENT, INITIAL_EXPONENT, MAX_EXPONENT = -15, -5, 3  # log10(α / total weight)
MIN_IMPROVEMENT = 1e-4  # of the error, for each division of α by ten
EPSILON = np.finfo(np.float64).eps


class Network(NamedTuple):
    """A fitted ELM on standardized columns."""

    layer: Layers
    coef: Floats  # for each target, the intercept and β of the kernels' (centered) activation
    alpha: float
    linear_coef: Floats | None = None  # of the linear term whose residuals the network fits
    undamped_coef: Floats | None = None  # the linear term as a model of its own

    def shrink(self, factors: Floats) -> Network:
        """Interpolate each target from the undamped linear term, at 0, to this network, at 1."""
        assert self.linear_coef is not None
        assert self.undamped_coef is not None
        factors = factors[:, np.newaxis]
        linear_coef = factors * self.linear_coef + (1 - factors) * self.undamped_coef
        return self._replace(coef=factors * self.coef, linear_coef=linear_coef)


class Grams(NamedTuple):
    """One hidden layer's Gram matrix on each segment of the rows."""

    matrices: Floats
    target_count: int

    @classmethod
    def from_rows(cls, rows: Rows, layer: Layers, segment_count: int) -> Grams:
        matrices = rows.sum_blocks(compute_segment_grams, layer, np.arange(segment_count))
        return cls(matrices[0], rows.extent.target_count)

    @property
    def weights(self) -> Floats:
        return get_total_weight(self.matrices, self.target_count)

    def compute_errors(
        self, fold_matrices: FoldMatrices, alphas: list[float], n_hidden: int
    ) -> list[float]:
        """Return each α's RMSE over all folds, including the rounding error of the sums."""
        matrices = self.matrices[np.newaxis]
        _, accumulators = solve_folds(matrices, *fold_matrices, alphas, self.target_count, n_hidden)
        return [
            math.sqrt((max(squares, 0) + EPSILON * magnitude) / weight) if weight else math.inf
            for weight, squares, magnitude in accumulators[0].sum(axis=1).tolist()
        ]

    def tune(
        self,
        fold_matrices: FoldMatrices,
        n_hidden: int,
        alpha: float | str,
        initial_alpha: float | None = None,
    ) -> tuple[float, float]:
        """Return α and its error. "auto" descends over powers of ten from `initial_alpha`."""
        if not isinstance(alpha, str):
            return alpha, self.compute_errors(fold_matrices, [alpha], n_hidden)[0]
        offset = round(math.log10(self.weights.sum() or 1.0))
        allowed = range(offset + MIN_EXPONENT, offset + MAX_EXPONENT + 1)
        best = round(math.log10(initial_alpha)) if initial_alpha else offset + INITIAL_EXPONENT
        best = min(max(best, allowed[0]), allowed[-1])
        errors: dict[int, float] = {}
        while exponents := [
            k for k in (best, best - 1, best + 1) if k in allowed and k not in errors
        ]:
            new_errors = self.compute_errors(fold_matrices, [10.0**k for k in exponents], n_hidden)
            errors.update(zip(exponents, new_errors, strict=True))
            best = min(errors, key=lambda k: errors[k] * (1 - MIN_IMPROVEMENT) ** k)
        return 10.0**best, errors[best]

    def fit(self, layer: Layers, alpha: float, counts: Floats | None = None) -> Network:
        """Solve on all segments, or with each segment repeated by its entry in `counts`."""
        counts = np.ones(len(self.matrices)) if counts is None else counts
        coef, alpha = solve_and_get_alpha(
            self.matrices, counts, alpha, self.target_count, layer.n_hidden
        )
        if not np.isfinite(coef).all():
            raise ValueError("The hidden layer's output overflows: the inputs are too large for it")
        return Network(layer, coef, alpha)
