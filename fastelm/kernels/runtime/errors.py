"""Errors from compiled code, with the type and the message that Python would give them.

Numba cannot format a float or a tuple. But it constructs an exception only after the compiled code
has returned, so the constructor of `DeferredError` can run the Python function that raises.
"""

import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from numba.extending import overload

from fastelm.kernels.runtime.threads import is_in_parallel_region


class DeferredError(Exception):
    def __new__(cls, module: str, name: str, arguments: tuple[Any, ...]) -> NoReturn:
        try:
            getattr(import_module(module), name)(*arguments)
        except Exception as error:
            if sys._getframe().f_back is None or is_in_parallel_region():  # or in a worker thread
                message = f"Numba discards exceptions inside prange, including {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            raise
        raise AssertionError(f"{name} did not raise")


def register_raiser[F: Callable[..., NoReturn]](function: F) -> F:
    """Let compiled code call `function`, which always raises."""
    module, name = function.__module__, function.__name__

    def defer(*arguments: Any) -> None:
        raise DeferredError(module, name, arguments)

    overload(function, strict=False)(lambda *arguments: defer)
    return function


@register_raiser
def raise_value_error(template: str, *values: Any) -> NoReturn:
    raise ValueError(template.format(*values))
