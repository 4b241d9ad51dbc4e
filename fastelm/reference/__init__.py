"""Reference implementations of the kernels in plain float64 NumPy: slow, short and easy to check.

Each kernel has a reference of the same name, in the module named after its area.
"""

from fastelm.reference import staging as staging
from fastelm.reference.elm import hidden, swarm_fitness
from fastelm.reference.fcr import memberships
from fastelm.reference.linalg import ridge_solve

__all__ = ["hidden", "memberships", "ridge_solve", "swarm_fitness"]
