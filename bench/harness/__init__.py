"""Timing helpers, and benchmark jobs with their tuned NumPy baselines."""
