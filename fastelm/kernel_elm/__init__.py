"""Kernel ELM: the kernel functions, the exact and Nyström solvers, and the search for γ and α."""
