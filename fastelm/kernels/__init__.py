"""Fused Numba kernels. Each has a NumPy reference implementation in `fastelm.reference`."""

from fastelm.kernels.api import hidden, ridge_solve, swarm_fitness
from fastelm.kernels.fcr.memberships import memberships

__all__ = ["hidden", "memberships", "ridge_solve", "swarm_fitness"]
