"""The base class of all estimators: seeds, parameter checks, atomic fits and pickling."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

from fastelm.kernels.runtime.launch import limit_threads
from fastelm.models.migration import FORMAT_VERSION, migrate_attributes


def build_integer_constraint(minimum: int) -> Interval:
    return Interval(Integral, minimum, None, closed="left")


COMMON_PARAMETERS = {
    "random_state": [build_integer_constraint(0), np.random.RandomState, np.random.Generator, None],
    "n_jobs": [build_integer_constraint(1), Interval(Integral, None, -1, closed="right"), None],
}
HASHABLE_TYPES = (int, float, str, bool, type(None))
VERBOSE = [StrOptions({"auto"}), "verbose"]


def draw_seed(random_state: Any) -> int:
    """Draw the integer that seeds a whole fit. None does not use NumPy's global state."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return int(np.random.default_rng(random_state).integers(2**31 - 1))


def check_settings(estimator_class: Any, /, **settings: Any) -> None:
    validate_parameter_constraints(
        estimator_class._parameter_constraints, settings, estimator_class.__name__
    )


# Cached, because the check takes longer than partial_fit on a small chunk.
check_hashable_settings: Any = lru_cache(maxsize=64, typed=True)(check_settings)


class Estimator(BaseEstimator):
    """Base class of the fastelm estimators."""

    n_jobs: int | None

    @contextmanager
    def _guard_fit(self) -> Iterator[None]:
        """Check the parameters, limit the threads, and restore the attributes on an error."""
        settings = {name: getattr(self, name) for name in self._parameter_constraints}
        is_hashable = all(type(value) in HASHABLE_TYPES for value in settings.values())
        (check_hashable_settings if is_hashable else check_settings)(type(self), **settings)
        previous_state = dict(vars(self))
        try:
            with limit_threads(self.n_jobs):
                yield
        except BaseException:
            self.__dict__ = previous_state
            raise

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrate a pickle of an earlier release. Parameters that it lacks get their defaults."""
        attributes = dict(state)
        version = attributes.pop("_format_version", 1)
        if version < FORMAT_VERSION:
            attributes = type(self)().get_params() | attributes
        super().__setstate__(migrate_attributes(attributes, version))

    def __sklearn_is_fitted__(self) -> bool:
        return "intercept_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
