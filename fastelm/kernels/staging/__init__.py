"""Scaling and packing rows into the layouts that kernels read."""
