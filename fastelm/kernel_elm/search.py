"""The search for γ and α.

The best α falls with γ along a narrow valley, in which a plain coordinate search would stall.
The coordinates are logarithms that do not depend on the units of the data:

    γ = 2^x / d        α = 4^y · (mean sample weight) · (typical k(z, z))
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastelm.kernel_elm.functions import Kernel

type ErrorFunction = Callable[[Kernel, float], float]

GAMMA_BOUNDS, GAMMA_SCAN = (-14.0, 16.0), range(-8, 7, 2)
ALPHA_BOUNDS = (-18.0, 10.0)
ALPHA_START_BOUNDS = (-7.0, 0.0)  # beyond them the error can be flat, and a descent would stall
# On the log error, times the row count, for each doubling of γ. Among errors that differ by chance
# it selects the smoothest kernel, which extrapolates like a linear model.
GAMMA_PENALTY = 0.6
MIN_IMPROVEMENT = 3e-4  # of the log error, for a step to continue a descent


class Point(NamedTuple):
    x: float = 0.0
    y: float = -2.0
    slope: float = 0.0  # dy/dx along the valley


class SearchSpace(NamedTuple):
    """The map from coordinates to parameters. A `gamma` or `alpha` that is not None is fixed."""

    kernel_name: str
    degree: int
    gamma: float | None
    alpha: float | None
    feature_count: int
    row_count: int
    mean_weight: float

    def get_parameters(self, point: Point) -> tuple[Kernel, float]:
        gamma = self.gamma or 2**point.x / self.feature_count
        kernel = Kernel(self.kernel_name, gamma, self.degree)
        unit = self.mean_weight * kernel.estimate_diagonal(self.feature_count)
        return kernel, 4**point.y * unit if self.alpha is None else self.alpha


def find_local_minimum(
    evaluate: Callable[[float], float], start: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Descend from `start` in unit steps, and return the interpolated minimum and its value."""
    values, best = {0: evaluate(start)}, 0
    for direction in 1, -1:
        while (step := best + direction) not in values and bounds[0] <= start + step <= bounds[1]:
            values[step] = evaluate(start + step)
            if values[step] < values[best] - MIN_IMPROVEMENT or values[best] == math.inf:
                best = step
    left, center, right = (values.get(best + offset, math.inf) for offset in (-1, 0, 1))
    if not (center < min(left, right) and max(left, right) < math.inf):
        return start + best, center
    offset = (left - right) / (2 * (left - 2 * center + right))
    return start + best + offset, center - (left - right) * offset / 4


def compute_log_error(compute_error: ErrorFunction, space: SearchSpace, point: Point) -> float:
    error = compute_error(*space.get_parameters(point))
    penalty = GAMMA_PENALTY * point.x / space.row_count
    return math.log(error + 1e-300) + penalty if math.isfinite(error) else math.inf


def select_alpha(
    compute_error: ErrorFunction, space: SearchSpace, start: Point
) -> tuple[Point, float]:
    """Return the best point at the γ of `start`, and its log error."""
    if space.alpha is not None:
        return start, compute_log_error(compute_error, space, start)
    y, value = find_local_minimum(
        lambda y: compute_log_error(compute_error, space, start._replace(y=y)),
        start.y,
        ALPHA_BOUNDS,
    )
    return start._replace(y=y), value


def scan_gammas(compute_error: ErrorFunction, space: SearchSpace) -> Point:
    """Return the best point over the whole range of γ, where the error may have several minima."""
    results, point = [], Point()
    for x in GAMMA_SCAN if space.gamma is None else [0]:
        start = Point(x, float(np.clip(point.y, *ALPHA_START_BOUNDS)))
        point, value = select_alpha(compute_error, space, start)
        results.append((value, point))
    return min(results)[1]


def search_nested(compute_error: ErrorFunction, space: SearchSpace, start: Point) -> Point:
    """Descend in γ, with a descent in α at each step. This also finds the slope of the valley."""
    if space.gamma is not None:
        return select_alpha(compute_error, space, start)[0]
    valley: list[Point] = []

    def interpolate_y(x: float) -> float:
        xs, ys, _ = zip(*sorted(valley or [start]), strict=True)
        return float(np.interp(x, xs, ys))

    def evaluate(x: float) -> float:
        point, value = select_alpha(compute_error, space, Point(x, interpolate_y(x)))
        valley.append(point)
        return value

    x, _ = find_local_minimum(evaluate, start.x, GAMMA_BOUNDS)
    return Point(x, interpolate_y(x), (interpolate_y(x + 1) - interpolate_y(x - 1)) / 2)


def search_along_valley(compute_error: ErrorFunction, space: SearchSpace, start: Point) -> Point:
    """Descend in α, then along the known slope, in half the evaluations of `search_nested`."""
    center, center_value = select_alpha(compute_error, space, start)
    if space.gamma is not None:
        return center

    def get_point(x: float) -> Point:
        y = np.clip(center.y + center.slope * (x - center.x), *ALPHA_BOUNDS)
        return center._replace(x=x, y=float(y))

    def evaluate(x: float) -> float:
        return (
            center_value if x == center.x else compute_log_error(compute_error, space, get_point(x))
        )

    return get_point(find_local_minimum(evaluate, center.x, GAMMA_BOUNDS)[0])
