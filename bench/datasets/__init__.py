"""Synthetic and public data for the benchmarks."""
