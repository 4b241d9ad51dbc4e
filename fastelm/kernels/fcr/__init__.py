"""Fuzzy c-regression kernels: memberships, weighted Gram matrices, gate and cascade."""
